/* Reads inputs, calls each function on two threads at once, and writes its outputs. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

typedef struct {
    int (*function)(const void *const *, void *const *);
    const void *in[4];
    void *out[4];
} Job;

static void *run(void *given) {
    Job *job = given;
    if (job->function(job->in, job->out)) exit(2);
    return 0;
}

static void both(Job job, const size_t *in, const size_t *out) {
    for (int i = 0; in[i]; i++) {
        void *data = malloc(in[i]);
        if (!fread(data, in[i], 1, stdin)) exit(3);
        job.in[i] = data;
    }
    Job other = job;
    for (int i = 0; out[i]; i++) {
        job.out[i] = malloc(out[i]);
        other.out[i] = malloc(out[i]);
    }
    pthread_t thread;
    pthread_create(&thread, 0, run, &other);
    run(&job);
    pthread_join(thread, 0);
    for (int i = 0; out[i]; i++) {
        if (memcmp(job.out[i], other.out[i], out[i])) exit(4);
        fwrite(job.out[i], out[i], 1, stdout);
        free(job.out[i]);
        free(other.out[i]);
    }
    for (int i = 0; in[i]; i++) free((void *)job.in[i]);
}

int main(void) {
    CALLS
    return 0;
}
