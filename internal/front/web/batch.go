package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/memory"
)

// This file has the route that publishes JSON lines.

const (
	maxBatches = 8
	// leastBatchLimit is how large a body may be even where the message limit is lower.
	leastBatchLimit = 1 << 20
	// batchTimeout bounds the time from a batch's first message to its last confirm.
	batchTimeout = 2 * confirmTimeout
)

type batchReply struct {
	Published int64 `json:"published"`
	// Duplicates counts those of them that an earlier message with the same key and ID stands for.
	Duplicates int64 `json:"duplicates"`
}

// batchError is the failure of a batch, some of which may be published.
type batchError struct {
	error
	// published counts the messages before the first that failed, and later those after it that were confirmed.
	published, later int64
}

func (e *batchError) Unwrap() error { return e.error }

// publishBatch has a publisher of its own, which stops at the first failure, and whose numbers are those of the lines.
// It reads the whole body first, so that one which is cut off or too large publishes nothing.
func (s *Server) publishBatch(c apiRequest) (any, error) {
	defaults, err := c.outgoing()
	if err != nil {
		return nil, err
	}
	if defaults.ID != "" {
		return nil, fmt.Errorf(`a batch takes no %s, since each message needs its own: give each line an "id"`, idHeader)
	}
	if defaults.Key == nil { // A single message needs no key either.
		defaults.Key = []byte{}
	}
	if err := awaitTurn(c.ctx, s.batches, "other batches"); err != nil {
		return nil, err
	}
	defer s.batches.Release(1)
	publisher, err := openPublisher(c.ctx, c.Client, c.name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = publisher.Abort() }() // publishLines has reported the outcome.
	lease := memory.BudgetOf(c.ctx).Pool(memory.GatewayIn).Lease()
	defer lease.Release()
	body, err := readBody(c, "a batch", max(publisher.MaxPayload(), leastBatchLimit), &lease)
	if err != nil {
		return nil, err
	}
	if err := c.allowReplyAfter(batchTimeout); err != nil {
		return nil, err
	}
	reply, err := publishLines(c.ctx, publisher, body, defaults)
	return created{reply}, err
}

func publishLines(ctx context.Context, publisher *client.Publisher, lines []byte, defaults client.Outgoing) (batchReply, error) {
	ctx, cancel := context.WithTimeout(ctx, batchTimeout)
	defer cancel()
	var taken int64
	_, readErr := notation.EachMessage(bytes.NewReader(lines), publisher.MaxPayload(), defaults, time.UTC, func(m client.Outgoing) error {
		err := publisher.PublishWith(ctx, m)
		if err == nil {
			taken++
		}
		return err
	})
	// What came before a bad line still arrives. Close waits for that, and an abort ends the wait.
	defer context.AfterFunc(ctx, func() { _ = publisher.Abort() })() // Close reports the outcome.
	closeErr := publisher.Close()
	failure, undelivered := errors.AsType[*client.DeliveryError](closeErr)
	switch err := cmp.Or(closeErr, readErr); {
	case err == nil:
		return batchReply{Published: taken, Duplicates: publisher.Stats().Duplicates}, nil
	case !undelivered:
		return batchReply{}, &batchError{error: err, published: taken}
	case len(failure.InDoubt) > 0:
		closeErr = fmt.Errorf("%w: %w", client.ErrInDoubt, closeErr)
	}
	before := failure.First - 1
	return batchReply{}, &batchError{closeErr, before, taken - before - int64(len(failure.InDoubt)+len(failure.Unsent))}
}
