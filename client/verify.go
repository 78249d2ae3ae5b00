package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/roq-go/roq/bsonproto"
)

// VerifyQueue has every replica of a durable queue read from its disk, and returns what was found.
// Damage that another replica can repair is repaired. The queue goes on working meanwhile.
func (c *Client) VerifyQueue(ctx context.Context, queue string) (Verification, error) {
	if err := c.changeQueue(ctx, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdVerifyQueue, Queue: queue}); err != nil {
		return Verification{}, err
	}
	return c.awaitVerification(ctx, queue)
}

// SalvageQueue carries out each [VerifiedExchange.Salvage] of what [Client.VerifyQueue]
// has returned, and so gives up the messages that those name. It returns the verification of the
// result, or v itself if there is nothing to salvage. Replicas are added again after it returns.
func (c *Client) SalvageQueue(ctx context.Context, v Verification) (Verification, error) {
	request := bsonproto.SalvageRequest{Cmd: bsonproto.CmdSalvageQueue, Queue: v.Queue}
	for _, x := range v.Exchanges {
		if x.Salvage != nil {
			request.Exchanges = append(request.Exchanges, x.ID)
		}
	}
	if len(request.Exchanges) == 0 {
		return v, nil
	}
	if err := c.changeQueue(ctx, v.Queue, request); err != nil {
		return v, err
	}
	after, err := c.awaitVerification(ctx, v.Queue)
	if err != nil {
		return after, err
	}
	for _, x := range after.Exchanges {
		runs := slices.ContainsFunc(x.Replicas, func(r VerifiedReplica) bool {
			return r.Verdict == VerdictIntact || r.Verdict == VerdictRepaired
		})
		if slices.Contains(request.Exchanges, x.ID) && (x.Salvaged == nil || !runs) {
			return after, fmt.Errorf("the salvage of Exchange %d of the queue %s has not brought it back: see what its replicas say", x.ID, v.Queue)
		}
	}
	return after, nil
}

// awaitVerification needs no pause between its requests, since the GCM holds each for up to 2 s.
func (c *Client) awaitVerification(ctx context.Context, queue string) (Verification, error) {
	for {
		reply, err := readQueue[bsonproto.VerificationReply](ctx, c, queue, bsonproto.QueueRequest{Cmd: bsonproto.CmdVerification, Queue: queue})
		if err != nil || reply.Done {
			return reply.Verification, err
		}
	}
}
