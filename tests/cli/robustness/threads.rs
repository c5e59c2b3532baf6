//! Tests that no output depends on the number of threads, because build caches keep nvar's outputs.

use crate::support::Scratch;

#[test]
fn jobs_that_use_threads_give_the_same_bytes_on_one_and_on_many() {
    let scratch = Scratch::with(&[]);
    scratch.ok(
        "for n in $(seq 70); do cp $F/cuda12.4/track.o t$n.o; done; cp $F/cuda12.4/field.o .; nvar ar crs all.a t*.o",
    );
    for job in [
        "extract --archive out t*.o",
        "ar crs out t*.o",
        "prune all.a --arch sm_80 -o out",
        "list all.a",
        "symbols all.a",
        "size all.a",
        "why-undefined t*.o",
        "check --format json --cuda-version 12.4 -- nvcc -dlink -arch=compute_75 -code=sm_75,sm_80 t*.o -o x.o",
        "audit --format json --gpu sm_90 $F/patch-release/dev $F/patch-release/full $F/chain $F/scenarios",
    ] {
        let [one, many] = [1, 7].map(|threads| {
            let ran = scratch.sh(&format!("rm -f out; RAYON_NUM_THREADS={threads} nvar {job} 2>&1 || true; cat out"));
            assert!(ran.bytes.len() > 500 && !ran.stdout.contains("nvar: error"), "{job}: {}", ran.stdout);
            ran.bytes
        });
        assert!(one == many, "{job}");
    }
}
