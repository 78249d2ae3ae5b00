package main

import (
	"context"
	"time"
)

// libraryKey is the key, or subject, of every message in the library cases.
const libraryKey = keyPrefix + "000"

// A library is a broker's own Go client, connected to it.
type library interface {
	// publish copies the payload. flush waits until the broker has all, and has confirmed them if it can.
	publish(ctx context.Context, payload []byte) error
	flush(context.Context) error
	// subscribe returns once the subscription is in effect. receive then lasts until the check is done.
	subscribe(check) (receive func(context.Context) error)
	// replay reads the stored messages from the start, until the check is done.
	replay(check)
	// work acks each stored message, until the check is done and the broker has the acks.
	work(check)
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
func (t *turn) publishFor(lib library, length time.Duration) (sent int64) {
	const betweenClockReads = 256
	ctx, payload, began := t.Context(), newPayload(), time.Now()
	for last := false; !last; sent++ {
		last = sent%betweenClockReads == betweenClockReads-1 && (time.Since(began) >= length || ctx.Err() != nil)
		stamp(payload, sent, last)
		if err := lib.publish(ctx, payload); err != nil {
			t.Must(err)
		}
	}
	t.Must(lib.flush(ctx))
	return sent
}

func endToEnd(t *turn, lib library) sample {
	receive := lib.subscribe(inOrder())
	return t.measure(func() int64 {
		wait := t.Go(func() { t.Must(receive(t.Context())) })
		defer wait()
		return t.publishFor(lib, t.length)
	})
}

func storing(t *turn, lib library) sample {
	measured := t.measure(func() int64 { return t.publishFor(lib, t.length) })
	lib.replay(inOrder())
	return measured
}

func replaying(t *turn, lib library) sample {
	stored := t.publishFor(lib, t.length)
	return t.measure(func() int64 {
		lib.replay(inOrder())
		return stored
	})
}

func working(t *turn, lib library) sample {
	stored := t.publishFor(lib, t.length/2) // Working is slower than storing.
	jobs := onceEach(stored)
	measured := t.measure(func() int64 {
		lib.work(jobs)
		return stored
	})
	t.await("all jobs are acked", lib.checkAcks)
	return measured
}
