package gcm

import (
	"context"
	"slices"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/gcm/internal/state"
)

// verificationWait is how long a request for a verification's result waits for the verification to finish.
const verificationWait = 2 * time.Second

func (g *GCM) verifyQueue(ctx context.Context, r bsonproto.QueueRequest) (any, error) {
	_, err := g.commit(ctx, state.Change{Verify: &state.Verify{Queue: r.Queue}})
	return bsonproto.Success(), err
}

func (g *GCM) verification(ctx context.Context, r bsonproto.QueueRequest) (_ any, err error) {
	reply := bsonproto.VerificationReply{Reply: bsonproto.Success()}
	g.await(ctx, verificationWait, func() bool {
		v := g.view()
		q, lookupErr := state.ReplicatedQueue(v.State, r.Queue)
		if lookupErr != nil {
			err = lookupErr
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
