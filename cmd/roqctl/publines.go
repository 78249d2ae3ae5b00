package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
)

// sniffedBytes is how much of stdin is checked for binary data.
const sniffedBytes = 64 << 10

// linePublisher publishes a message for each line of stdin, and counts them.
type linePublisher struct {
	publisher *client.Publisher
	// defaults has what the command line says about each message.
	defaults client.Outgoing
	// taken counts what the publisher has taken, confirmed or not.
	taken        publishReport
	skippedBlank bool
}

func (a *app) publishLines(ctx context.Context, c *client.Client, queue string, defaults client.Outgoing, jsonl bool) error {
	p, err := a.openPublisher(ctx, c, queue)
	lines := linePublisher{publisher: p, defaults: defaults, taken: publishReport{Queue: queue}}
	if err != nil {
		return lines.explain(err, nil)
	}
	stdin := interruptible(ctx, a.stdin)
	if jsonl {
		err = lines.sendJSON(ctx, stdin)
	} else {
		err = lines.sendText(ctx, stdin, a.notef)
	}
	err = errors.Join(err, stdin.Close())
	// What came before a bad line or an interrupt still arrives.
	closeErr := finishPublishing(ctx, p)
	if err != nil || closeErr != nil {
		return lines.explain(err, closeErr)
	}
	lines.taken.Duplicates = p.Stats().Duplicates
	return a.printPublished(lines.taken)
}

func (l *linePublisher) sendText(ctx context.Context, in io.Reader, notef func(string, ...any)) error {
	message, unsniffed := l.defaults, sniffedBytes
	return notation.EachLine(in, l.publisher.MaxPayload(), "the message limit", func(line []byte) error {
		if unsniffed > 0 {
			unsniffed -= len(line) + 1
			if !isText(line) {
				unsniffed = 0
				notef("warning: stdin is not UTF-8 text, and is cut into a message at each line feed: to send it whole, add --file -")
			}
		}
		message.Payload, message.ID = line, idOfLine(l.defaults.ID, l.taken.Messages+1)
		return l.send(ctx, &message)
	})
}

// idOfLine gives each line an ID of its own. With one for all, every line but the first would be a duplicate.
func idOfLine(id string, number int64) string {
	if id == "" || number == 1 {
		return id
	}
	return id + "#" + strconv.FormatInt(number, 10)
}

func isText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

func (l *linePublisher) sendJSON(ctx context.Context, in io.Reader) (err error) {
	l.skippedBlank, err = notation.EachMessage(in, l.publisher.MaxPayload(), l.defaults, time.Local, func(message client.Outgoing) error {
		err := l.send(ctx, &message)
		if errors.Is(err, client.ErrNotKeyed) {
			return fmt.Errorf("%w\nTo publish the lines without their IDs, pipe them through jq -c 'del(.id)'", err)
		}
		return err
	})
	return err
}

func (l *linePublisher) send(ctx context.Context, message *client.Outgoing) error {
	if err := l.publisher.PublishWith(ctx, *message); err != nil {
		return err
	}
	l.taken.Messages++
	l.taken.Bytes += int64(len(message.Payload))
	return nil
}

// explain makes one error of those that ended the reading and the publisher, and adds what was published.
func (l *linePublisher) explain(readErr, closeErr error) error {
	err := errors.Join(readErr, closeErr)
	before, after := l.taken.Messages, int64(0)
	if failure, ok := errors.AsType[*client.DeliveryError](closeErr); ok {
		before = failure.First - 1
		after = l.taken.Messages - before - int64(len(failure.InDoubt)+len(failure.Unsent))
		if _, same := errors.AsType[*client.DeliveryError](readErr); same {
			err = closeErr // It is the same failure, with the final counts.
		}
	}
	count := fmt.Sprintf("lines published and confirmed before that: %d", before)
	if l.skippedBlank {
		count += ", not counting blank ones"
	}
	if after > 0 {
		count += fmt.Sprintf("; and after the first that failed: %d", after)
	}
	return fmt.Errorf("%w\n%s", err, count)
}
