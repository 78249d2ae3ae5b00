package main

import (
	"bytes"
	"fmt"
	"sync/atomic"
	"time"
)

// publishFor publishes numbered payloads for so long, but at most limit of them. It flushes, and returns their count.
func (t *turn) publishFor(lib store, s setup, length time.Duration, limit int64) (sent int64) {
	const betweenClockReads = 256
	ctx, payload, began := t.Context(), newPayload(s.size), time.Now()
	for last := false; !last; sent++ {
		last = sent%betweenClockReads == betweenClockReads-1 && (time.Since(began) >= length || sent >= limit || ctx.Err() != nil)
		stamp(payload, sent, last)
		if err := lib.publish(ctx, payload); err != nil {
			t.Must(err)
		}
	}
	t.Must(lib.flush(ctx))
	return sent
}

const noLimit = 1 << 62

func endToEnd[L library](t *turn, lib L, s setup) sample {
	receive := lib.subscribe(inOrder(s.size))
	return t.measure(func() int64 {
		wait := t.Go(receive)
		defer wait()
		return t.publishFor(lib, s, t.length, noLimit)
	})
}

func storing[L store](t *turn, lib L, s setup) sample {
	measured := t.measure(func() int64 { return t.publishFor(lib, s, t.length, noLimit) })
	lib.replay(inOrder(s.size))
	return measured
}

func replaying[L store](t *turn, lib L, s setup) sample {
	stored := t.publishFor(lib, s, t.length, noLimit)
	return t.measure(func() int64 {
		lib.replay(inOrder(s.size))
		return stored
	})
}

func working[L library](t *turn, lib L, s setup) sample {
	limit := int64(noLimit)
	if s.concurrency < floodConcurrency { // A slow worker must be able to finish the backlog.
		limit = int64(150_000 * t.length.Seconds())
	}
	stored := t.publishFor(lib, s, t.length/2, limit) // Working is slower than storing.
	jobs := onceEach(s.size, stored)
	measured := t.measure(func() int64 {
		lib.work(jobs)()
		return stored
	})
	t.await("all jobs are acked", lib.checkAcks)
	return measured
}

// inEachSender calls run on a goroutine for each of the setup's senders, once all are connected, and measures that.
func (t *turn) inEachSender(lib store, s setup, run func(send), count *atomic.Int64) sample {
	var senders []send
	for range s.senders {
		senders = append(senders, lib.sender())
	}
	measured := t.measure(func() int64 {
		var waits []func()
		for _, send := range senders {
			waits = append(waits, t.Go(func() { run(send) }))
		}
		for _, wait := range waits {
			wait()
		}
		return count.Load()
	})
	lib.replay(onceEach(s.size, measured.Messages))
	return measured
}

// waiting has each sender publish its next message when the last is confirmed.
func waiting[L store](t *turn, lib L, s setup) sample {
	var sent atomic.Int64
	return t.inEachSender(lib, s, func(send send) {
		ctx, payload := t.Context(), newPayload(s.size)
		for began := time.Now(); time.Since(began) < t.length; {
			stamp(payload, sent.Add(1)-1, false)
			t.Must(send(ctx, payload))
		}
	}, &sent)
}

func calling[L library](t *turn, lib L, s setup) sample {
	lib.echo()
	ctx, payload := t.Context(), newPayload(s.size)
	call := func(number int64) {
		stamp(payload, number, false)
		answer, err := lib.call(ctx, payload)
		if err == nil && !bytes.Equal(answer, payload) {
			err = fmt.Errorf("%w: call %d got %.60q", errWrongMessage, number, answer)
		}
		t.Must(err)
	}
	call(-1) // The first call opens the connections.
	return t.measure(func() (calls int64) {
		for began := time.Now(); time.Since(began) < t.length; calls++ {
			call(calls)
		}
		return calls
	})
}
