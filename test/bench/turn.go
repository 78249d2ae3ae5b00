package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/internal/testkit"
)

// timeout is how long a broker may take to start, or to deliver what it was sent.
const timeout = 30 * time.Second

// A turn is one run of one contender. It owns the broker's processes, ports and data.
type turn struct {
	*testkit.Scope
	options
	name string // begins the names of its profiles
	// rate is the messages a second of a load that has a fixed pace.
	rate float64

	brokers []*testkit.Process
	roqds   []*testkit.Node
}

// takeTurns runs a case's contenders in rounds. A different contender begins each round.
func takeTurns(scope *testkit.Scope, b benchmark, o options) result {
	r := result{b, map[string][]sample{}}
	take := func(c contender, round int, rate float64) sample {
		s, err := runTurn(scope.Context(), c, turn{options: o, name: fmt.Sprintf("%s.%s.%d", b.name, c.name, round+1), rate: rate})
		if err != nil {
			scope.Fatalf("case %s, %s, turn %d: %w", b.name, c.name, round+1, err)
		}
		fmt.Fprintf(os.Stderr, "%-12s %-13s turn %d: %s\n", b.name, c.name, round+1, s)
		return s
	}
	var rate float64
	if b.pacer != nil && len(b.contenders) > 0 {
		rate = take(contender{"flood", b.pacer}, 0, 0).rate() / 2
	}
	for round := range o.turns {
		for _, c := range rotated(b.contenders, round) {
			r.samples[c.name] = append(r.samples[c.name], take(c, round, rate))
		}
	}
	return r
}

func rotated[T any](list []T, by int) []T {
	if len(list) == 0 {
		return nil
	}
	by %= len(list)
	return slices.Concat(list[by:], list[:by])
}

func runTurn(ctx context.Context, c contender, t turn) (s sample, err error) {
	// Reading back and working off a backlog take several times as long as storing it.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*timeout+10*t.length, errors.New("the turn did not end: a message was lost, or the broker hangs"))
	defer cancel()
	err = testkit.Run(ctx, workDir, func(scope *testkit.Scope) {
		t.Scope = scope
		s = c.run(&t)
	})
	return s, err
}

// measure times load, which returns how many messages it has moved, and reads what the broker spent on it.
func (t *turn) measure(load func() int64) (s sample) {
	if t.profileDir != "" {
		defer t.startProfiles()()
	}
	for _, p := range t.brokers {
		s.CPU -= p.CPUTime()
	}
	began := time.Now()
	s.Messages = load()
	s.Elapsed = time.Since(began)
	for _, p := range t.brokers {
		s.CPU += p.CPUTime()
		s.PeakBytes += p.PeakRSS()
	}
	return s
}

// await repeats attempt until it succeeds. It fails the turn if the broker ends, or the timeout passes.
func (t *turn) await(what string, attempt func(context.Context) error) {
	t.Must(testkit.Poll(t.Context(), 5*time.Millisecond, timeout, what, func(ctx context.Context) error {
		err := attempt(ctx)
		if slices.ContainsFunc(t.brokers, (*testkit.Process).HasEnded) {
			t.Fatalf("waiting until %s: the broker has ended", what)
		}
		return err
	}))
}

// startProfiles profiles this process until finish is called, and each roqd for the turn's length,
// which pprof's handler wants in whole seconds.
func (t *turn) startProfiles() (finish func()) {
	t.Must(os.MkdirAll(t.profileDir, 0o755))
	path := filepath.Join(t.profileDir, t.name)
	own, err := os.Create(path + ".load.prof")
	t.Must(err)
	t.Defer(own.Close)
	t.Must(pprof.StartCPUProfile(own))
	var fetches sync.WaitGroup
	for i, roqd := range t.roqds {
		fetches.Go(func() {
			profile, err := roqd.Get(t.Context(), fmt.Sprintf("/debug/pprof/profile?seconds=%.0f", math.Ceil(t.length.Seconds())))
			t.Must(err)
			t.Must(os.WriteFile(fmt.Sprintf("%s.roqd%d.prof", path, i+1), []byte(profile), 0o644))
		})
	}
	return func() {
		pprof.StopCPUProfile()
		fetches.Wait()
	}
}
