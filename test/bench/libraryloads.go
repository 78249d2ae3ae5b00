package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"
)

// A setup is the queue of a library case, and what its messages have.
type setup struct {
	// The messages take so many keys, or subjects, in turn.
	replicas, keys int
	// With ids, each message has an ID, by which the broker would recognise a duplicate.
	keyed, ids, ordered bool
}

// A labeller gives each message its key and its ID.
type labeller struct {
	setup
	names []string
	// count is the number of messages so far, and next the index of the next one's key.
	count, next int
}

func newLabeller(s setup) labeller {
	l := labeller{setup: s}
	for i := range s.keys {
		l.names = append(l.names, fmt.Sprintf("%s%03d", keyPrefix, i))
	}
	return l
}

// label returns the index of the next message's key, and its ID or "".
func (l *labeller) label() (key int, id string) {
	key = l.next
	l.count++
	l.next++
	if l.next == l.keys {
		l.next = 0
	}
	if l.ids {
		id = strconv.Itoa(l.count)
	}
	return key, id
}

// A library is a broker's own Go client, connected to it.
type library interface {
	// publish copies the payload. flush waits until the broker has all, and has confirmed them if it can.
	publish(ctx context.Context, payload []byte) error
	flush(context.Context) error
	// subscribe returns once the subscription is in effect. receive then lasts until the check is done.
	subscribe(check) (receive func())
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
func (load libraryLoad) on(open func(*turn, setup) library, s setup) func(*turn) sample {
	return func(t *turn) sample { return load(t, open(t, s)) }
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
		wait := t.Go(receive)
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

// The payloads of the library cases are a number, a byte that marks the last one, and filler.
const (
	lastMarkAt = 8
	fillerAt   = 9
)

func newPayload() []byte {
	payload := make([]byte, payloadSize)
	for i := fillerAt; i < len(payload); i++ {
		payload[i] = byte(i)
	}
	return payload
}

func stamp(payload []byte, number int64, last bool) {
	binary.LittleEndian.PutUint64(payload, uint64(number))
	payload[lastMarkAt] = 0
	if last {
		payload[lastMarkAt] = 1
	}
}

// numberOf returns a payload's number, unless its length or filler differs from the model's.
func numberOf(payload, model []byte) (int64, error) {
	if len(payload) != len(model) || !bytes.Equal(payload[fillerAt:], model[fillerAt:]) {
		return 0, fmt.Errorf("%w: the payload is %.60q", errWrongMessage, payload)
	}
	return int64(binary.LittleEndian.Uint64(payload)), nil
}

// A check is given each payload that arrives, and says when it has had all.
type check func(payload []byte) (done bool, err error)

// inOrder wants every number from 0 up to the one that is marked as the last.
func inOrder() check {
	model, want := newPayload(), int64(0)
	return func(payload []byte) (bool, error) {
		number, err := numberOf(payload, model)
		if err != nil {
			return false, err
		}
		if number != want {
			return false, fmt.Errorf("%w: %d came in place of %d", errWrongMessage, number, want)
		}
		want++
		return payload[lastMarkAt] == 1, nil
	}
}

// onceEach wants every number below count, in any order. It is safe for concurrent use.
func onceEach(count int64) check {
	model, seen := newPayload(), make([]atomic.Bool, count)
	var received atomic.Int64
	return func(payload []byte) (bool, error) {
		number, err := numberOf(payload, model)
		if err != nil {
			return false, err
		}
		if number < 0 || number >= count || seen[number].Swap(true) {
			return false, fmt.Errorf("%w: %d came twice, or was never sent", errWrongMessage, number)
		}
		return received.Add(1) == count, nil
	}
}

// inOrderByKey adds to a check that the numbers of each of so many keys come in order.
func inOrderByKey(keys int, inner check) check {
	counts := make([]atomic.Int64, keys)
	return func(payload []byte) (bool, error) {
		done, err := inner(payload)
		if err != nil {
			return done, err
		}
		number := int64(binary.LittleEndian.Uint64(payload))
		if earlier := counts[number%int64(keys)].Add(1) - 1; earlier != number/int64(keys) {
			return false, fmt.Errorf("%w: %d came after %d others of its key", errWrongMessage, number, earlier)
		}
		return done, nil
	}
}

// A checkResult carries the end of a check, or its first error, out of a library's callback.
type checkResult chan error

func newCheckResult() checkResult { return make(checkResult, 1) }

// record records what a check has returned.
func (v checkResult) record(done bool, err error) {
	if done || err != nil {
		select {
		case v <- err:
		default:
		}
	}
}

func (v checkResult) wait(ctx context.Context) error {
	select {
	case err := <-v:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
