/* Files that `pvnfs run` carries inside itself. See embedded.h. */
    .section .rodata
    .globl run_init_program, run_init_program_end, run_fetch_kernel_script
run_init_program:
    .incbin INIT_PROGRAM
run_init_program_end:
run_fetch_kernel_script:
    .incbin FETCH_KERNEL_SCRIPT
    .byte 0

    .section .note.GNU-stack, "", @progbits
