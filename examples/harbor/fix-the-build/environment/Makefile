root: root.c
