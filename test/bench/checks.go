package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"
)

// The payloads of the library cases are a number, a byte that marks the last one, and filler.
const (
	lastMarkAt = 8
	fillerAt   = 9
)

func newPayload(size int) []byte {
	payload := make([]byte, size)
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
	return numberIn(payload), nil
}

var errLostHeader = fmt.Errorf("%w: a header is missing", errWrongMessage)

// A check is given each payload that arrives, and says when it has had all.
type check func(payload []byte) (done bool, err error)

// inOrder wants every number from 0 up to the one that is marked as the last.
func inOrder(size int) check {
	model, want := newPayload(size), int64(0)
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
func onceEach(size int, count int64) check {
	model, seen := newPayload(size), make([]atomic.Bool, count)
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

// numberIn returns the number of a payload that a check has accepted.
func numberIn(payload []byte) int64 { return int64(binary.LittleEndian.Uint64(payload)) }

// inOrderByKey adds to a check that the numbers of each of so many keys come in order.
func inOrderByKey(keys int, inner check) check {
	counts := make([]atomic.Int64, keys)
	return func(payload []byte) (bool, error) {
		done, err := inner(payload)
		if err != nil {
			return done, err
		}
		number := numberIn(payload)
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
