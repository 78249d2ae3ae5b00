package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

const (
	// savePeriod is how often sub saves its position. Each save costs an fsync.
	savePeriod = 250 * time.Millisecond
	// lastCommitTimeout lets the commit with which sub ends outlast a change of leader.
	lastCommitTimeout = 10 * time.Second
)

// output is where sub puts its messages. The write function may buffer them in the Writer.
type output struct {
	*bufio.Writer
	write     func(client.Message) error
	reportGap func(*client.Gap)
}

// follow prints messages until the flags or an interrupt end that. It stops reading now and then to save
// its position, which therefore never lies beyond what was written.
func (a *app) follow(ctx context.Context, s *client.Subscriber, out output, f *subFlags) error {
	if f.saved.path != "" && !s.Durable() {
		return errors.New("--position: the queue is transient, and stores nothing to go on with: use a durable queue")
	}
	if err := f.saved.save(s.Position()); err != nil {
		return err
	}
	a.notef("subscribed")
	hasMissed := false
	out.reportGap = func(gap *client.Gap) {
		hasMissed = true
		a.notef("warning: %v", gap)
	}
	for left := cmp.Or(f.count, math.MaxUint); ; {
		if f.standby.Swap(false) {
			a.notef("waiting as a standby: another subscriber has the name %s, and this one takes over when it ends", f.config.Name)
		}
		untilSave, cancel := context.WithTimeout(ctx, savePeriod)
		printed, readErr := printMessages(untilSave, s, out, left)
		left -= printed
		finished := left == 0 || untilSave.Err() == nil
		cancel()
		if err := out.Flush(); err != nil { // Flush also returns the error of an earlier write.
			return outputError(err)
		}
		if readErr != nil {
			return readErr // The last message may be the one that could not be sent, so nothing is saved.
		}
		if err := f.saved.save(s.Position()); err != nil {
			return err
		}
		last := finished || ctx.Err() != nil
		if f.config.Name != "" {
			switch err := commit(ctx, s, last); {
			case errors.Is(err, client.ErrDisplaced):
				if printed > 0 { // Until it has the name again, every commit fails in this way.
					a.notef("warning: %v", err)
				}
			case err != nil && last:
				return fmt.Errorf("cannot store the position, so the last messages may be printed again: %w", err)
			}
		}
		switch {
		case last && !finished && f.config.UntilEnd:
			return errors.New("interrupted before the end")
		case last && hasMissed && f.config.UntilEnd:
			return errors.New("the output is not complete, since some messages were missed")
		case last:
			return nil
		}
	}
}

// commit stores a named subscriber's position. Only the last commit must succeed in time, since each
// covers those before it, and an Exchange without a leader must not hold up the others' messages.
func commit(ctx context.Context, s *client.Subscriber, last bool) error {
	timeout := savePeriod
	if last {
		timeout = lastCommitTimeout
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	return s.Commit(ctx)
}

// printMessages prints up to limit messages. Output is buffered only while more messages are at
// hand, so a reader never waits for one that has arrived.
func printMessages(ctx context.Context, s *client.Subscriber, out output, limit uint) (printed uint, _ error) {
	for msg, err := range s.Messages(ctx) {
		if err != nil {
			gap, ok := errors.AsType[*client.Gap](err)
			if !ok {
				return printed, err
			}
			if err := out.Flush(); err != nil {
				return printed, err
			}
			out.reportGap(gap)
			continue
		}
		err = out.write(msg)
		if err == nil && !s.Buffered() {
			err = out.Flush()
		}
		printed++
		if err != nil || printed == limit {
			return printed, err
		}
	}
	return printed, nil
}

func (a *app) messageWriter(out *bufio.Writer) func(client.Message) error {
	if a.json {
		enc := a.jsonEncoder(out)
		return func(msg client.Message) error { return enc.Encode(notation.NewMessage(msg)) }
	}
	return func(msg client.Message) error {
		if a.escaping {
			msg.Payload = []byte(escape(string(msg.Payload)))
		}
		if _, err := out.Write(msg.Payload); err != nil {
			return err
		}
		return out.WriteByte('\n')
	}
}
