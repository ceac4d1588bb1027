#include <math.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    return argc != 2 || printf("%g\n", sqrt(atof(argv[1]))) < 0;
}
