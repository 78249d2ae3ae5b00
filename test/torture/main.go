// Command torture runs a real cluster under load and seeded faults, and checks what its clients saw.
// docs/contributing.md says how to use it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/roq-go/roq/internal/testkit"
	"github.com/roq-go/roq/test/faults"
	"github.com/roq-go/roq/test/netns"
)

// unit makes the largest message the largest that roqd accepts.
const unit = 1 << 20

// keyedPace leaves most of a small machine to the moves.
const keyedPace = 50 * time.Millisecond

func main() {
	o := faults.Options{Unit: unit, Pace: 10 * time.Millisecond, Logf: log.Printf}
	roqd := flag.String("roqd", "bin/roqd", "the roqd to run")
	flag.Uint64Var(&o.Seed, "seed", 1, "chooses the faults")
	flag.IntVar(&o.Faults, "faults", 30, "how many faults to inject")
	flag.BoolVar(&o.ExpectLoss, "expect-loss", false, "only isolate and kill the leader, and succeed if the checker reports loss")
	flag.IntVar(&o.Moves, "moves", 0, "split and merge a keyed queue so many times, in the place of the faults of -faults")
	flag.StringVar(&o.ExpectFlaw, "expect-flaw", "", "the build tag of a flaw in roqd; with -moves, succeed if the checker reports that")
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	log.SetPrefix(fmt.Sprintf("seed %d ", o.Seed))

	testkit.Main("FAILED", func(ctx context.Context) error {
		if !netns.IsConfined() {
			return confine()
		}
		return run(ctx, *roqd, o)
	})
}

// confine replaces this process with one in namespaces of its own.
func confine() error {
	cmd, err := netns.Confine(os.Args[1:]...)
	if err != nil {
		return err
	}
	return syscall.Exec(cmd.Path, cmd.Args, cmd.Environ())
}

// run keeps the data, the logs and the history if it fails.
func run(ctx context.Context, roqd string, o faults.Options) error {
	dir, err := os.MkdirTemp("", fmt.Sprintf("roq-torture-%d-", o.Seed))
	if err != nil {
		return err
	}
	runFaults := faults.Run
	if o.Moves > 0 {
		runFaults, o.Pace = faults.RunKeyed, keyedPace
	}
	err = testkit.Run(ctx, dir, func(s *testkit.Scope) {
		history, err := runFaults(ctx, startCluster(s, roqd, dir), o)
		if err != nil {
			data, encodeErr := json.Marshal(history)
			s.Errorf("%w", errors.Join(err, encodeErr, os.WriteFile(filepath.Join(dir, "history.json"), data, 0o600)))
		}
	})
	if err := errors.Join(err, unmountDisks(dir, err != nil)); err != nil {
		return fmt.Errorf("seed %d: %w\nthe data and logs are in %s", o.Seed, err, dir)
	}
	log.Print("passed")
	return os.RemoveAll(dir)
}
