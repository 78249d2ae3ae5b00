package exchange

import (
	"errors"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// span is a run of consecutive whole messages in a chunk. A chunk is the bytes of many messages: a
// batch, or what one read from a plain publisher has returned.
type span struct {
	start, end int
	tally
	// first counts the chunk's messages before it.
	first int64
}

// tally counts messages and their payload bytes.
type tally struct{ messages, bytes int64 }

func (t *tally) add(u tally) {
	t.messages += u.messages
	t.bytes += u.bytes
}

// collector works out who gets which bytes of a chunk. It does no I/O, and reuses its memory.
type collector struct {
	maxPayload int
	filter     message.Filter[*subscriber]
	// matched are the subscribers whose spans the last collect filled.
	matched []*subscriber
	layout  message.Layout
}

// collect fills each subscriber's spans with its messages in chunk. It stops at the first message that
// is incomplete or invalid, and returns all before that as one span. Neighbours with the same subscribers
// form one span, so a message costs one scan and at most one look-up, however many subscribe to it.
func (c *collector) collect(chunk []byte) span {
	c.reset()
	var all, current span
	match := c.filter.Find(nil)
	for layout := &c.layout; ; {
		rest := chunk[current.end:]
		key, payloadSize, size := message.ScanSmall(rest)
		if size == 0 || payloadSize > c.maxPayload {
			// The caller meets any error again, when it looks at what was left.
			if complete, _ := layout.Scan(rest, c.maxPayload+wire.Overhead); !complete || !layout.Valid(c.maxPayload) {
				break
			}
			key, payloadSize, size = layout.Key(rest), layout.PayloadSize(), layout.Size
		}
		if !match.Covers(key) {
			next := c.filter.Find(key)
			if next.Node != match.Node {
				c.addSpan(match.Node, current)
				all.add(current.tally)
				current = span{start: current.end, end: current.end, first: all.messages}
			}
			match = next
		}
		current.end += size
		current.add(tally{1, int64(payloadSize)})
	}
	c.addSpan(match.Node, current)
	all.add(current.tally)
	all.end = current.end
	return all
}

// checkIsAll fails unless r, the valid messages of a Go publisher's batch, covers all its bytes and matches its count.
func (r span) checkIsAll(batch message.Batch) error {
	if r.end != len(batch.Bytes) || r.messages != batch.Count || batch.Count == 0 {
		return errors.New("a batch does not hold the messages that it declares")
	}
	return nil
}

// applySubscription makes the filter follow a change to the prefixes of s.
func (c *collector) applySubscription(s *subscriber, prefix string, change zmtp.Change) {
	switch change {
	case zmtp.Added:
		c.filter.Add(prefix, s)
	case zmtp.Removed:
		c.filter.Remove(prefix, s)
	case zmtp.Unchanged:
	}
}

// addSpan gives r to each subscriber of a node of the filter.
func (c *collector) addSpan(node *message.Node[*subscriber], r span) {
	if r.messages == 0 {
		return
	}
	for s := range node.Subscribers {
		if len(s.spans) == 0 {
			c.matched, s.spans = append(c.matched, s), append(s.spans, r)
			continue
		}
		switch last := &s.spans[len(s.spans)-1]; last.end {
		case r.end: // It has this span already, by another of its prefixes.
		case r.start:
			last.end = r.end
			last.add(r.tally)
		default:
			s.spans = append(s.spans, r)
		}
	}
}

// reset clears the result of the last collect.
func (c *collector) reset() {
	for _, s := range c.matched {
		s.spans = s.spans[:0]
	}
	clear(c.matched)
	c.matched = c.matched[:0]
}

// sample thins out the spans of s to one message in every s.sample.
func (c *collector) sample(s *subscriber, chunk []byte) {
	var kept []span
	for _, r := range s.spans {
		for at, n := r.start, r.first; at < r.end; at, n = at+c.layout.Size, n+1 {
			_, _ = c.layout.Scan(chunk[at:], len(chunk)) // collect has checked these messages.
			s.sampled++
			if s.sampled == s.sample {
				s.sampled = 0
				kept = append(kept, span{at, at + c.layout.Size, tally{1, int64(c.layout.PayloadSize())}, n})
			}
		}
	}
	s.spans = append(s.spans[:0], kept...)
}
