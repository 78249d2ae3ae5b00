package gcm

import (
	"context"
	"errors"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
	"github.com/roq-go/roq/internal/backoff"
	"github.com/roq-go/roq/internal/protocol/cluster"
	"github.com/roq-go/roq/internal/protocol/wire"
	"golang.org/x/sync/errgroup"
)

// measurement is what a durable Exchange's leader says of its log.
type measurement struct {
	end bsonproto.End
	// excess counts the messages that the proposed limits would delete.
	excess int64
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
			all[i] = measurement{bsonproto.End{Epoch: x.Epoch, Offset: welcome.Offset}, welcome.Excess}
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
	old, limits := s.Queues[r.Queue].Storage, next.Queues[r.Queue].Storage
	if limits.MaxAgeMillis >= old.MaxAgeMillis &&
		(limits.WhenFull == bsonproto.RefuseNew || old.WhenFull == limits.WhenFull && limits.MaxBytes >= old.MaxBytes) {
		return reply, nil
	}
	all, err := g.measure(ctx, s, s.Queues[r.Queue], limits)
	for _, m := range all {
		reply.Deletes += m.excess
	}
	return reply, err
}
