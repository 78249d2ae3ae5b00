package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// libraryKey is the key, or subject, of every message in the library cases.
const libraryKey = keyPrefix + "000"

// A library is a broker's own Go client, connected to it.
type library interface {
	// publish copies the payload. flush waits until the broker has all, and has confirmed them if it can.
	publish(ctx context.Context, payload []byte) error
	flush(context.Context) error
	// subscribe returns once the subscription is in effect. receive then lasts until the check is done.
	subscribe(context.Context, check) (receive func(context.Context) error, err error)
	// replay reads the stored messages from the start, until the check is done.
	replay(context.Context, check) error
	// work acks each stored message, until the check is done and the broker has the acks.
	work(context.Context, check) error
	// checkAcks fails until the broker reports that no job is left.
	checkAcks(context.Context) error
}

// A libraryLoad measures a broker through its library.
type libraryLoad func(context.Context, *turn, library) (sample, error)

// on returns a contender's turn at this load.
func (load libraryLoad) on(open func(context.Context, *turn, int) (library, error), replicas int) func(context.Context, *turn) (sample, error) {
	return func(ctx context.Context, t *turn) (sample, error) {
		lib, err := open(ctx, t, replicas)
		if err != nil {
			return sample{}, err
		}
		return load(ctx, t, lib)
	}
}

// publishFor publishes numbered payloads for so long, flushes, and returns their count.
func publishFor(ctx context.Context, lib library, length time.Duration) (sent int64, err error) {
	const betweenClockReads = 256
	payload, began := newPayload(), time.Now()
	for last := false; !last; sent++ {
		last = sent%betweenClockReads == betweenClockReads-1 && (time.Since(began) >= length || ctx.Err() != nil)
		stamp(payload, sent, last)
		if err := lib.publish(ctx, payload); err != nil {
			return 0, err
		}
	}
	return sent, lib.flush(ctx)
}

func endToEnd(ctx context.Context, t *turn, lib library) (sample, error) {
	receive, err := lib.subscribe(ctx, inOrder())
	if err != nil {
		return sample{}, err
	}
	return t.measure(ctx, func() (sent int64, err error) {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return receive(ctx) })
		group.Go(func() (err error) {
			sent, err = publishFor(ctx, lib, t.length)
			return err
		})
		err = group.Wait()
		return sent, err
	})
}

func storing(ctx context.Context, t *turn, lib library) (sample, error) {
	measured, err := t.measure(ctx, func() (int64, error) { return publishFor(ctx, lib, t.length) })
	if err != nil {
		return sample{}, err
	}
	return measured, lib.replay(ctx, inOrder())
}

func replaying(ctx context.Context, t *turn, lib library) (sample, error) {
	stored, err := publishFor(ctx, lib, t.length)
	if err != nil {
		return sample{}, err
	}
	return t.measure(ctx, func() (int64, error) { return stored, lib.replay(ctx, inOrder()) })
}

func working(ctx context.Context, t *turn, lib library) (sample, error) {
	stored, err := publishFor(ctx, lib, t.length/2) // working is slower than storing
	if err != nil {
		return sample{}, err
	}
	jobs := onceEach(stored)
	measured, err := t.measure(ctx, func() (int64, error) { return stored, lib.work(ctx, jobs) })
	if err != nil {
		return sample{}, err
	}
	return measured, t.await(ctx, "all jobs to be acked", lib.checkAcks)
}
