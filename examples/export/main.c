/* Calls an exported kernel, with no Python at run time. */
#include <stdio.h>
#include <stdlib.h>

#include "rms_norm.h"

int main(void) {
    const float x[2][4] = {{1, 2, 3, 4}, {-5, 0, 5, 0}}, weight[4] = {1, 1, 1, 1};
    float y[2][4];
    void *workspace = malloc(rms_norm_workspace_size(2));
    const int status = rms_norm(x[0], weight, y[0], 2, workspace);
    free(workspace);
    for (int row = 0; row < 2 && !status; row++)
        printf("%.4f %.4f %.4f %.4f\n", y[row][0], y[row][1], y[row][2], y[row][3]);
    return status;
}
