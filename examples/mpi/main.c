/* The path tracer of ../render on many processes: rank r of n renders frames r, r + n and so on.
 * Nothing here picks a GPU or a CPU, since libpool divides each node among its ranks. */
#include "../render/run.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    render_options settings = parse_options(argc, argv);

    /* The pool's threads make no MPI call. */
    int provided, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
    if (provided < MPI_THREAD_FUNNELED) {
        fputs("render: this MPI library does not allow threads\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    settings.first_frame = (uint32_t)rank;
    settings.frame_step = (uint32_t)ranks;

    /* A rank that fails still comes here, so the others finish their frames. */
    int failed = settings.first_frame < settings.frames && !run_renderer(&settings), failures;
    MPI_Allreduce(&failed, &failures, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0 && failures == 0)
        printf("All %u frames are saved; ranks: %d\n", settings.frames, ranks);
    else if (rank == 0)
        fprintf(stderr, "render: %d of %d ranks failed, so frames are missing\n", failures, ranks);
    MPI_Finalize();
    return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
