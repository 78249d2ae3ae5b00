package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	contestedNames = 2
	// nameLifetime bounds the calls of unknown outcome on one name, each of which doubles the checker's work.
	nameLifetime = 10 * time.Second
)

// admin is a client of one GCM that makes random calls on a few queue names, and records them.
type admin struct {
	id     int
	began  time.Time
	client *client.Client
	calls  []adminCall
}

// startAdmins has one admin for each GCM contend for the same names. As each ends, it adds its calls to h.
func (l *load) startAdmins(h *history) (stop func()) {
	began := time.Now()
	var mu sync.Mutex
	return l.startEach(GCMCount, func(ctx context.Context, i int) {
		a := admin{id: i, began: began}
		a.run(ctx, l)
		mu.Lock()
		defer mu.Unlock()
		h.Admin = append(h.Admin, a.calls...)
	})
}

func (a *admin) run(ctx context.Context, l *load) {
	for a.client == nil {
		var err error
		a.client, err = l.connect(ctx, l.gcms()[a.id])
		if err != nil && clock.Sleep(ctx, time.Second) != nil {
			return
		}
	}
	defer a.client.Close()
	random := rand.New(rand.NewPCG(l.Seed, uint64(a.id)+1))
	name := func(period time.Duration, n int) string { return fmt.Sprintf("contested-%d-%d", int(period), n) }
	operations := []operation{create, remove, stop, start}
	var period time.Duration
	for l.publishingPaused.wait(ctx, time.Duration(random.Int64N(int64(15*l.Pace)))) {
		if now := time.Since(a.began) / nameLifetime; now > period {
			for n := range contestedNames {
				a.call(ctx, remove, name(period, n))
			}
			period = now
		}
		a.call(ctx, operations[random.IntN(len(operations))], name(period, random.IntN(contestedNames)))
	}
}

func (a *admin) call(ctx context.Context, v operation, queue string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	call := adminCall{Client: a.id, Operation: v, Queue: queue, Began: time.Since(a.began)}
	var err error
	switch v {
	case create:
		err = a.client.CreateQueue(ctx, client.QueueConfig{Name: queue, NoPlainPorts: true})
	case remove:
		err = a.client.RemoveQueue(ctx, queue)
	case stop:
		err = a.client.StopQueue(ctx, queue)
	case start:
		err = a.client.StartQueue(ctx, queue)
	}
	call.Ended, call.Outcome = time.Since(a.began), outcomeOf(err)
	if err != nil {
		call.Error = err.Error()
	}
	a.calls = append(a.calls, call)
}

// outcomeOf returns what a reply promises about the effect of its call.
func outcomeOf(err error) outcome {
	failure, ok := errors.AsType[*bsonproto.Failure](err)
	if !ok {
		failure = &bsonproto.Failure{}
	}
	switch {
	case err == nil, strings.HasSuffix(failure.Comment, "meanwhile"): // The change was made, and then another undid it.
		return done
	case errors.Is(err, client.ErrOutcomeUnknown):
		return unknown
	case errors.Is(err, client.ErrQueueExists):
		return exists
	case errors.Is(err, client.ErrNoQueue):
		return missing
	case errors.Is(err, client.ErrQueueStopped):
		return isStopped
	case strings.HasSuffix(failure.Comment, "already running"):
		return isRunning
	case errors.Is(err, client.ErrNoGCM), failure.Reason == bsonproto.ReasonUnavailable, failure.Reason == bsonproto.ReasonBusy:
		return notDone
	}
	return unknown
}
