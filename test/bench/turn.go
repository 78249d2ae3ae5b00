package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// patience is how long a broker may take to start, or to deliver what it was sent.
const patience = 30 * time.Second

// A turn is one run of one contender. It owns the broker's processes, ports and data.
type turn struct {
	length  time.Duration
	dir     string
	profile string // the start of its profiles' paths, or empty for none

	brokers    []*process
	pprofAddrs []string
	cleanups   []func() error
}

// takeTurns runs a case's contenders in rounds, each of which another one begins.
func takeTurns(ctx context.Context, b benchmark, o options) (result, error) {
	r := result{b, map[string][]sample{}}
	for round := range o.turns {
		for _, c := range rotated(b.contenders, round) {
			t := &turn{length: o.length}
			if o.profileDir != "" {
				t.profile = filepath.Join(o.profileDir, fmt.Sprintf("%s.%s.%d", b.name, c.name, round+1))
			}
			s, err := t.run(ctx, c)
			if err != nil {
				return r, fmt.Errorf("case %s, %s, turn %d: %w", b.name, c.name, round+1, err)
			}
			fmt.Fprintf(os.Stderr, "%-11s %-9s turn %d: %s\n", b.name, c.name, round+1, s)
			r.samples[c.name] = append(r.samples[c.name], s)
		}
	}
	return r, nil
}

func rotated[T any](list []T, by int) []T {
	if len(list) == 0 {
		return nil
	}
	by %= len(list)
	return slices.Concat(list[by:], list[:by])
}

func (t *turn) run(ctx context.Context, c contender) (s sample, err error) {
	// Reading back and working off a backlog take several times as long as storing it.
	ctx, cancel := context.WithTimeoutCause(ctx, 2*patience+10*t.length, errors.New("the turn did not end: a message was lost, or the broker hangs"))
	defer cancel()
	if t.dir, err = os.MkdirTemp(workDir, "data-"); err != nil {
		return sample{}, err
	}
	if s, err = c.run(ctx, t); err != nil && ctx.Err() != nil {
		err = errors.Join(context.Cause(ctx), err)
	}
	failed := err != nil
	for _, cleanup := range slices.Backward(t.cleanups) {
		err = errors.Join(err, cleanup())
	}
	if failed {
		for _, p := range t.brokers {
			err = errors.Join(err, p.lastWords())
		}
	}
	return s, errors.Join(err, os.RemoveAll(t.dir))
}

// atEnd has cleanup called when the turn is over, before those that were added earlier.
func (t *turn) atEnd(cleanup func() error) { t.cleanups = append(t.cleanups, cleanup) }

// measure times load, which returns how many messages it has moved, and reads what the broker spent on it.
func (t *turn) measure(ctx context.Context, load func() (int64, error)) (s sample, err error) {
	if t.profile != "" {
		finish, startErr := t.startProfiles(ctx)
		if startErr != nil {
			return sample{}, startErr
		}
		defer func() { err = errors.Join(err, finish()) }()
	}
	before, err := usageOf(t.brokers)
	if err != nil {
		return sample{}, err
	}
	began := time.Now()
	messages, err := load()
	elapsed := time.Since(began)
	if err != nil {
		return sample{}, err
	}
	after, err := usageOf(t.brokers)
	return sample{Messages: messages, Elapsed: elapsed, CPU: after.cpu - before.cpu, PeakBytes: after.peakBytes}, err
}

// await repeats attempt until it succeeds, a broker ends, or patience does.
func (t *turn) await(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		err := attempt(ctx)
		if slices.ContainsFunc(t.brokers, (*process).hasEnded) {
			return fmt.Errorf("waiting for %s: the broker has ended", what)
		}
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, err)
		case <-time.After(5 * time.Millisecond):
		}
	}
}
