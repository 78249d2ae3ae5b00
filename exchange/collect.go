package exchange

import (
	"errors"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// run is whole messages that lie side by side in a chunk. A chunk is the bytes of many messages: a
// batch, or what one read from a plain publisher has returned.
type run struct {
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
	// matched are the subscribers whose runs the last collect filled.
	matched []*subscriber
	layout  message.Layout
}

// collect fills each subscriber's runs with its messages in chunk. It stops at the first message that
// is incomplete or invalid, and returns all before that as one run. Neighbours with the same subscribers
// form one run, so a message costs one scan and at most one look-up, however many subscribe to it.
func (c *collector) collect(chunk []byte) run {
	c.reset()
	var all, current run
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
				c.addRun(match.Node, current)
				all.add(current.tally)
				current = run{start: current.end, end: current.end, first: all.messages}
			}
			match = next
		}
		current.end += size
		current.add(tally{1, int64(payloadSize)})
	}
	c.addRun(match.Node, current)
	all.add(current.tally)
	all.end = current.end
	return all
}

// checkIsAll fails unless the valid messages of a Go publisher's batch are all that it has and declares.
func (r run) checkIsAll(batch message.Batch) error {
	if r.end != len(batch.Frames) || r.messages != batch.Count || batch.Count == 0 {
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

// addRun gives r to each subscriber of a node of the filter.
func (c *collector) addRun(node *message.Node[*subscriber], r run) {
	if r.messages == 0 {
		return
	}
	for s := range node.Subscribers {
		if len(s.runs) == 0 {
			c.matched, s.runs = append(c.matched, s), append(s.runs, r)
			continue
		}
		switch last := &s.runs[len(s.runs)-1]; last.end {
		case r.end: // It has this run already, by another of its prefixes.
		case r.start:
			last.end = r.end
			last.add(r.tally)
		default:
			s.runs = append(s.runs, r)
		}
	}
}

// reset clears the result of the last collect.
func (c *collector) reset() {
	for _, s := range c.matched {
		s.runs = s.runs[:0]
	}
	clear(c.matched)
	c.matched = c.matched[:0]
}

// sample thins out the runs of s to one message in every s.sample.
func (c *collector) sample(s *subscriber, chunk []byte) {
	var kept []run
	for _, r := range s.runs {
		for at, n := r.start, r.first; at < r.end; at, n = at+c.layout.Size, n+1 {
			_, _ = c.layout.Scan(chunk[at:], len(chunk)) // collect has checked these messages.
			s.sampled++
			if s.sampled == s.sample {
				s.sampled = 0
				kept = append(kept, run{at, at + c.layout.Size, tally{1, int64(c.layout.PayloadSize())}, n})
			}
		}
	}
	s.runs = append(s.runs[:0], kept...)
}
