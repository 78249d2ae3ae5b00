package gcm

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
)

// This file has the commands on named subscribers. The GCM keeps their names, and the Exchanges their positions.

func (g *GCM) createSubscriber(ctx context.Context, r bsonproto.SubscriberRequest) (any, error) {
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{
		CreateSubscriber: &state.CreateSubscriber{Queue: r.Queue, QueueID: r.QueueID, Subscriber: r.Subscriber},
		Event:            g.view().Event(bsonproto.EventSubscriber, r.Queue, "created the named subscriber %.140s", r.Subscriber.Name),
	})
}

func (g *GCM) removeSubscriber(ctx context.Context, r bsonproto.SubscriberRequest) (any, error) {
	return bsonproto.Success(), g.commitAndWait(ctx, r.Queue, state.Change{
		RemoveSubscriber: &state.RemoveSubscriber{Queue: r.Queue, Name: r.Subscriber.Name},
		Event:            g.view().Event(bsonproto.EventSubscriber, r.Queue, "removed the named subscriber %.140s", r.Subscriber.Name),
	})
}
