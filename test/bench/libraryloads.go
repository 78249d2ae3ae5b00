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
type libraryLoad func(*turn, library) sample

// on returns a contender's turn at this load.
func (load libraryLoad) on(open func(t *turn, replicas int) library, replicas int) func(*turn) sample {
	return func(t *turn) sample { return load(t, open(t, replicas)) }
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

func endToEnd(t *turn, lib library) sample {
	receive, err := lib.subscribe(t.Context(), inOrder())
	t.Must(err)
	return t.measure(func() (sent int64, err error) {
		group, ctx := errgroup.WithContext(t.Context())
		group.Go(func() error { return receive(ctx) })
		group.Go(func() (err error) {
			sent, err = publishFor(ctx, lib, t.length)
			return err
		})
		err = group.Wait()
		return sent, err
	})
}

func storing(t *turn, lib library) sample {
	measured := t.measure(func() (int64, error) { return publishFor(t.Context(), lib, t.length) })
	t.Must(lib.replay(t.Context(), inOrder()))
	return measured
}

func replaying(t *turn, lib library) sample {
	stored, err := publishFor(t.Context(), lib, t.length)
	t.Must(err)
	return t.measure(func() (int64, error) { return stored, lib.replay(t.Context(), inOrder()) })
}

func working(t *turn, lib library) sample {
	stored, err := publishFor(t.Context(), lib, t.length/2) // Working is slower than storing.
	t.Must(err)
	jobs := onceEach(stored)
	measured := t.measure(func() (int64, error) { return stored, lib.work(t.Context(), jobs) })
	t.await("all jobs are acked", lib.checkAcks)
	return measured
}
