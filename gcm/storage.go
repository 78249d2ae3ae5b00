package gcm

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/protocol/wire"
)

// This file has the commands on a durable queue's logs: their limits, their verification and their salvage.

// measurement is what a durable Exchange's leader says of its log.
type measurement struct {
	end bsonproto.End
	// excess counts the messages that the proposed limits would delete.
	excess int64
	// delayed counts the messages that are not due yet.
	delayed int64
}

// measure asks the leader of each Exchange of a durable queue about its log. It waits long enough for an election.
func (g *GCM) measure(ctx context.Context, s *cluster.State, q *cluster.Queue, limits *bsonproto.Storage) ([]measurement, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*electionTimeout)
	defer cancel()
	all := make([]measurement, len(q.Exchanges))
	var asking errgroup.Group
	for i, x := range s.Describe(q).Exchanges {
		asking.Go(func() error {
			welcome, err := g.askLeader(ctx, x, wire.Hello{Service: wire.Measure, Queue: q.ID, Epoch: x.Epoch, Limits: limits})
			all[i] = measurement{bsonproto.End{Epoch: x.Epoch, Offset: welcome.Offset}, welcome.Excess, welcome.Delayed}
			return err
		})
	}
	return all, asking.Wait()
}

func (g *GCM) askLeader(ctx context.Context, x bsonproto.Exchange, hello wire.Hello) (wire.Welcome, error) {
	hosts := []string{x.Host}
	for _, r := range x.Replicas {
		hosts = append(hosts, r.Host)
	}
	var cause error
	for retry := backoff.Reconnect(); ; {
		for _, host := range hosts {
			attempt, cancel := context.WithTimeout(ctx, electionTimeout/2) // A frozen host must leave time for the others.
			welcome, err := g.config.Mesh.Ask(attempt, host, hello)
			cancel()
			if err == nil {
				return welcome, nil
			}
			if _, refused := errors.AsType[*bsonproto.Failure](err); refused || cause == nil {
				cause = err
			}
		}
		if bsonproto.ReasonOf(cause) == bsonproto.ReasonInvalid || !retry.Wait(ctx) {
			return wire.Welcome{}, unavailable("the leader of Exchange %d does not say what it holds: %v", x.ID, cause)
		}
	}
}

// previewStorage counts the messages that a change of settings would delete.
func (g *GCM) previewStorage(ctx context.Context, r bsonproto.SetStorageRequest) (any, error) {
	s := g.current()
	next, err := state.Apply(s, state.Change{SetStorage: &state.SetStorage{Queue: r.Queue, Storage: r.Storage}})
	if err != nil {
		return nil, err
	}
	reply := bsonproto.PreviewReply{Reply: bsonproto.Success()}
	old, limits := s.Queues.Get(r.Queue).Storage, next.Queues.Get(r.Queue).Storage
	if limits.MaxAgeMillis >= old.MaxAgeMillis &&
		(limits.WhenFull == bsonproto.RefuseNew || old.WhenFull == limits.WhenFull && limits.MaxBytes >= old.MaxBytes) {
		return reply, nil
	}
	all, err := g.measure(ctx, s, s.Queues.Get(r.Queue), limits)
	for _, m := range all {
		reply.Deletes += m.excess
	}
	return reply, err
}

func (g *GCM) setStorage(ctx context.Context, r bsonproto.SetStorageRequest) (any, error) {
	if err := g.requireLevel(ctx, level.Needed(r)); err != nil {
		return nil, err
	}
	v, change := g.view(), state.SetStorage{Queue: r.Queue, Storage: r.Storage}
	if r.DefaultReplicas {
		change.Storage.Replicas, change.DefaultReplicas = v.DefaultReplicas()
	}
	if q := v.State.Queues.Get(r.Queue); q != nil && q.Storage != nil && change.Storage.Replicas > q.Storage.Replicas {
		if err := v.CheckReplicas(change.Storage.Replicas); err != nil {
			return nil, err
		}
	}
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{SetStorage: &change})
}

// verificationWait is how long a request for a verification's result waits for the verification to finish.
const verificationWait = 2 * time.Second

func (g *GCM) verifyQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	_, err := g.commit(ctx, state.Change{Verify: &state.Verify{Queue: r.Queue}})
	return bsonproto.Success(), err
}

func (g *GCM) verification(ctx context.Context, r bsonproto.QueueRequest) (_ any, err error) {
	reply := bsonproto.VerificationReply{Reply: bsonproto.Success()}
	var q *cluster.Queue
	g.await(ctx, verificationWait, func() bool {
		v := g.view()
		q, err = state.ReplicatedQueue(v.State, r.Queue)
		if err != nil {
			return true
		}
		reply.Verification, reply.Done = v.Verification(q)
		return reply.Done
	})
	return reply, err
}

func (g *GCM) salvageQueue(ctx context.Context, r bsonproto.SalvageRequest) (any, error) {
	v := g.view()
	q, err := state.ReplicatedQueue(v.State, r.Queue)
	if err != nil {
		return nil, err
	}
	if len(r.Exchanges) == 0 {
		return nil, invalid("name the Exchanges to salvage")
	}
	verification, _ := v.Verification(q)
	for _, id := range r.Exchanges {
		if !slices.ContainsFunc(verification.Exchanges, func(x bsonproto.VerifiedExchange) bool { return x.ID == id && x.Salvage != nil }) {
			return nil, conflict("the latest verification of %s shows no need to salvage an Exchange %d, so nothing was changed: verify it again", q.Name, id)
		}
	}
	_, err = g.commit(ctx, state.Change{Verify: &state.Verify{Queue: r.Queue, Halt: r.Exchanges}})
	return bsonproto.Success(), err
}
