# The folders mirror the source tree.
subdir('core')
subdir('proto')
subdir('backend')
subdir('trace')
subdir('stack')
subdir('daemon')
subdir('cache')
