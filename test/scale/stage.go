package main

import (
	"context"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// stage is one host with one transient queue.
type stage struct {
	*rig
	host     *roqd
	client   *client.Client
	pub      *client.Publisher
	exchange bsonproto.Exchange
}

const stageQueue = "q"

func newStage(ctx context.Context, r *rig, flags ...string) (s stage, err error) {
	s.rig = r
	if s.host, err = r.start(ctx, flags...); err != nil {
		return s, err
	}
	if s.client, err = r.connect(ctx); err != nil {
		return s, err
	}
	if err := s.client.CreateQueue(ctx, client.QueueConfig{Name: stageQueue}); err != nil {
		return s, err
	}
	queue, err := s.client.Queue(ctx, stageQueue)
	if err != nil {
		return s, err
	}
	s.exchange = queue.Exchanges[0]
	s.pub, err = s.client.Publisher(ctx, stageQueue)
	return s, err
}
