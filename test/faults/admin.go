package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/clock"
)

const (
	contestedNames = 2
	// nameLife bounds the calls of unknown outcome on one name, each of which doubles the checker's work.
	nameLife = 10 * time.Second
)

// startAdmins has one client for each GCM contend for a few names, until stop returns their calls.
func (l *load) startAdmins(ctx context.Context) (stop func() []adminCall) {
	ctx, cancel := context.WithCancel(ctx)
	admins := make([]admin, GCMCount)
	began := time.Now()
	var running sync.WaitGroup
	for i, gcm := range l.gcms() {
		admins[i] = admin{id: i, began: began, load: l}
		running.Go(func() { admins[i].run(ctx, gcm, rand.New(rand.NewPCG(l.Seed, uint64(i)+1))) })
	}
	return func() (calls []adminCall) {
		cancel()
		running.Wait()
		for _, a := range admins {
			calls = slices.Concat(calls, a.calls)
		}
		return calls
	}
}

type admin struct {
	id     int
	began  time.Time
	load   *load
	client *client.Client
	calls  []adminCall
}

func (a *admin) run(ctx context.Context, gcm string, random *rand.Rand) {
	for a.client == nil {
		var err error
		a.client, err = a.load.connect(ctx, gcm)
		if err != nil && clock.Sleep(ctx, time.Second) != nil {
			return
		}
	}
	defer a.client.Close()
	name := func(era time.Duration, n int) string { return fmt.Sprintf("contested-%d-%d", int(era), n) }
	verbs := []verb{create, remove, stop, start}
	var era time.Duration
	for a.load.publishingPaused.wait(ctx, time.Duration(random.Int64N(int64(15*a.load.Pace)))) {
		if now := time.Since(a.began) / nameLife; now > era {
			for n := range contestedNames {
				a.call(ctx, remove, name(era, n))
			}
			era = now
		}
		a.call(ctx, verbs[random.IntN(len(verbs))], name(era, random.IntN(contestedNames)))
	}
}

func (a *admin) call(ctx context.Context, v verb, queue string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	call := adminCall{Client: a.id, Verb: v, Queue: queue, Began: time.Since(a.began)}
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

// outcomeOf holds each reply to what it promises.
func outcomeOf(err error) outcome {
	failure, ok := errors.AsType[*bsonproto.Failure](err)
	if !ok {
		failure = &bsonproto.Failure{}
	}
	switch {
	case err == nil, strings.HasSuffix(failure.Comment, "meanwhile"): // made, and then overtaken by another
		return done
	case errors.Is(err, client.ErrOutcomeUnknown):
		return unknown
	case errors.Is(err, client.ErrQueueExists):
		return exists
	case errors.Is(err, client.ErrNoQueue):
		return missing
	case errors.Is(err, client.ErrQueueStopped), strings.HasSuffix(failure.Comment, "already stopped"):
		return isStopped
	case strings.HasSuffix(failure.Comment, "already running"):
		return isRunning
	case errors.Is(err, client.ErrNoGCM), failure.Reason == bsonproto.ReasonUnavailable, failure.Reason == bsonproto.ReasonBusy:
		return notDone
	}
	return unknown
}
