package bridge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/cmd/roqsql/internal/table"
	"github.com/roq-go/roq/internal/clock"
	"github.com/roq-go/roq/internal/notify"
)

// runHeader follows a job into its result, and so names the run that the result ends.
const runHeader = "roqsql-run"

const (
	// The table is polled seldom once a trigger has been heard, and never for over a tenth of the time.
	pollInterval, slowPollInterval = 200 * time.Millisecond, 2 * time.Second
	pollsPerPause                  = 10
	// positionAge bounds how much of the queue from before a batch is read to recover that batch.
	positionAge = 10 * time.Second
)

// sender publishes one batch of rows after another. It claims none until the last is confirmed, which keeps each key's order.
type sender struct {
	Config
	cluster   *client.Client
	rows      *table.Table
	wakes     notify.Signal
	publisher *client.Publisher
	templates templates

	position     string
	positionTime time.Time
}

func (s *sender) run(ctx context.Context) (err error) {
	opening, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// A publisher that gave up on one message could still store a later one of its key.
	s.publisher, err = s.cluster.PublisherWith(opening, client.PublisherConfig{Queue: s.Queue, KeepTrying: true})
	if err != nil {
		return err
	}
	defer func() { _ = s.publisher.Abort() }() // What is unconfirmed belongs to the pending batch, and is recovered.
	if err := s.recoverPending(ctx); err != nil {
		return err
	}
	for interval := pollInterval; ; {
		began := time.Now()
		found, err := s.rows.HasNew(ctx)
		if err != nil {
			return err
		}
		if found {
			if err := s.sendNew(ctx); err != nil {
				return err
			}
			continue
		}
		pause := max(interval, min(pollsPerPause*time.Since(began), slowPollInterval))
		if err := s.mirrorTemplates(ctx); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.wakes:
			interval = slowPollInterval
		case <-time.After(pause):
		}
	}
}

// sendNew claims and publishes batches until one is not full.
func (s *sender) sendNew(ctx context.Context) error {
	for {
		if err := s.refreshPosition(ctx); err != nil {
			return err
		}
		batch, count, err := s.rows.Claim(ctx, s.position)
		if err != nil {
			return err
		}
		if count == 0 {
			if err := s.mirrorTemplates(ctx); err != nil {
				return err
			}
			return clock.Sleep(ctx, pollInterval) // A row that can be seen and not claimed must not cause a busy loop.
		}
		if err := s.send(ctx, batch, nil); err != nil {
			return err
		}
		if count < table.BatchRows {
			return nil
		}
	}
}

func (s *sender) refreshPosition(ctx context.Context) error {
	if time.Since(s.positionTime) < positionAge {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	subscriber, err := s.cluster.SubscribeWith(ctx, client.SubscriberConfig{Queue: s.Queue, UntilEnd: true})
	if err != nil {
		return err
	}
	s.position, s.positionTime = subscriber.Position().String(), time.Now()
	return subscriber.Close()
}

// recoverPending completes the batch that a crash or an error has interrupted. The dedupe window may have passed since,
// so it looks in the queue for what was stored. IDs cover the messages that are still on their way.
func (s *sender) recoverPending(ctx context.Context) error {
	batch, err := s.rows.Pending(ctx)
	if err != nil || batch.Name == "" {
		return err
	}
	stored, err := s.storedRuns(ctx, batch)
	if err != nil {
		return fmt.Errorf("looking for rows that are already in the queue: %w", err)
	}
	return s.send(ctx, batch, stored)
}

func (s *sender) storedRuns(ctx context.Context, batch table.Batch) (map[string]bool, error) {
	opening, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	queue, err := s.cluster.Queue(opening, s.Queue)
	if err != nil {
		return nil, err
	}
	config := client.SubscriberConfig{Queue: s.Queue, From: client.FromStart, UntilEnd: true, Borrow: true}
	var position client.Position
	if position.UnmarshalText([]byte(batch.Position)) == nil && position.QueueID() == queue.ID {
		config.From = position
	}
	subscriber, err := s.cluster.SubscribeWith(opening, config)
	if err != nil {
		return nil, err
	}
	defer subscriber.Close()
	stored := map[string]bool{}
	for message, err := range subscriber.Messages(ctx) {
		if _, isGap := errors.AsType[*client.Gap](err); isGap {
			s.Log.Warn("the queue has dropped messages since roqsql was interrupted, so rows of its last batch may be sent again", "gap", err)
		} else if err != nil {
			return nil, err
		} else if run := message.Header(runHeader); batch.Has(run) {
			stored[run] = true
		}
	}
	return stored, ctx.Err()
}

// send publishes those rows of the pending batch that are not stored yet.
func (s *sender) send(ctx context.Context, batch table.Batch, stored map[string]bool) error {
	// This comes after the claim, so that a template is in place before the rows that were committed with it.
	if err := s.mirrorTemplates(ctx); err != nil {
		return err
	}
	for after := ""; ; {
		rows, err := s.rows.Read(ctx, batch, after, s.publisher.MaxPayload())
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return s.rows.ClearPending(ctx)
		}
		outcomes, err := s.publish(ctx, rows, stored)
		if err != nil {
			return fmt.Errorf("publishing to %s: %w", s.Queue, err)
		}
		// A row whose outcome is refused is in the log, and must not hold up the next batch.
		if _, err := s.rows.Finish(ctx, outcomes); err != nil {
			return err
		}
		after = rows[len(rows)-1].Run
	}
}

// publish returns once the rows are confirmed, with the outcomes of those that wait for no result.
func (s *sender) publish(ctx context.Context, rows []table.Row, stored map[string]bool) (outcomes []table.Outcome, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var receipts []client.Receipt
	for _, row := range rows {
		if stored[row.Run] {
			row.Err = nil
		} else if row.Err == nil {
			receipt, err := s.publisher.PublishAsync(ctx, client.Outgoing{Key: row.Key, Payload: row.Payload, ID: row.Run, Headers: client.Headers{runHeader: row.Run}})
			switch {
			case errors.Is(err, client.ErrTooLarge):
				row.Err = err
			case err != nil:
				return nil, err
			default:
				receipts = append(receipts, receipt)
			}
		}
		if row.Err != nil {
			outcomes = append(outcomes, table.Outcome{Run: row.Run, Status: table.Failed, Result: []byte(row.Err.Error())})
			if !errors.Is(row.Err, table.ErrStale) {
				s.Log.Warn("a row cannot be sent, and has failed", "id", row.ID, "error", row.Err)
			}
		} else if s.isOutbox() {
			outcomes = append(outcomes, table.Outcome{Run: row.Run, Status: table.Sent})
		}
	}
	for _, receipt := range receipts {
		if err := receipt.Wait(ctx); err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}
