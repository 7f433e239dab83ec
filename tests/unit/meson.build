# The folders mirror the source tree.
subdir('core')
subdir('proto')
subdir('backend')
subdir('stack')
subdir('daemon')
subdir('cache')
