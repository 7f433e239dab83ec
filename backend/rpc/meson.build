backend_sources += files('client.c', 'dial.c', 'wire.c')
