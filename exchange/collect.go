package exchange

import (
	"errors"
	"slices"
	"time"

	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/level"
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
	// found is what the last collect has seen of attributes.
	found  attributeCounts
	layout message.Layout
	reader message.Reader
}

// source says where a chunk comes from, and so what is done with a message's attributes.
type source uint8

const (
	fromPlainPublisher source = iota // they are invalid
	fromGoPublisher                  // they are checked
	fromLog                          // they were checked before
)

// attributeCounts counts the messages that have any attributes, a TTL, a delay, and an ID.
type attributeCounts struct{ any, ttl, delayed, ids int64 }

// collect fills each subscriber's spans with its messages in chunk. It stops at the first message that
// is incomplete or invalid, and returns all before that as one span. Neighbours with the same subscribers
// form one span, so a message costs one scan and at most one look-up, however many subscribe to it.
func (c *collector) collect(chunk []byte, from source) span {
	c.reset()
	var all, current span
	match := c.filter.Find(nil)
	for {
		rest := chunk[current.end:]
		key, payloadSize, size := message.ScanSmall(rest)
		if size == 0 || payloadSize > c.maxPayload {
			key, payloadSize, size = c.scan(rest, from)
			if size == 0 {
				break // The caller meets any error again, when it looks at what was left.
			}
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
		count := 1
		if current.messages > 0 { // Where two neighbours have the same subscribers, more are likely to follow.
			if run := c.filter.ScanRun(rest, &match, c.maxPayload); run.Count > 0 {
				count, payloadSize, size = run.Count, run.PayloadBytes, run.Size
			}
		}
		current.end += size
		current.add(tally{int64(count), int64(payloadSize)})
	}
	c.addSpan(match.Node, current)
	all.add(current.tally)
	all.end = current.end
	return all
}

// scan is [message.ScanSmall] for any valid message, and counts its attributes.
func (c *collector) scan(b []byte, from source) (key []byte, payloadSize, size int) {
	block := 0
	if from != fromPlainPublisher {
		block = message.BlockSize(b)
	}
	frames, layout := b[block:], &c.layout
	complete, _ := layout.Scan(frames, c.maxPayload+wire.Overhead-block)
	if !complete || !layout.Valid(c.maxPayload) || block > 0 && !c.found.add(b[:block], from) {
		return nil, 0, 0
	}
	return layout.Key(frames), layout.PayloadSize(), block + layout.Size
}

// add counts a block of attributes, and reports whether it is valid.
func (n *attributeCounts) add(block []byte, from source) bool {
	var a message.Attributes
	valid := a.Parse(block) == nil && (from == fromLog || a.Check() == nil)
	n.any++
	if a.TTL != 0 {
		n.ttl++
	}
	if a.IsDelayed() {
		n.delayed++
	}
	if len(a.ID) > 0 {
		n.ids++
	}
	return valid
}

var errIDNeedsKeyed = errors.New("a message's ID needs a keyed queue: create it with --keyed")

// checkLevel fails if some host of the cluster could not read the attributes.
func (n *attributeCounts) checkLevel(clusterLevel int) error {
	if n.any > 0 && clusterLevel <= level.First {
		return errors.New("headers, delays and TTLs need level 2")
	}
	return nil
}

// checkIsAll fails unless r, the valid messages of a Go publisher's batch, covers all its bytes and matches its count.
func (r span) checkIsAll(batch message.Batch) error {
	if r.end != len(batch.Bytes) || r.messages != batch.Count || batch.Count == 0 {
		return errors.New("a batch does not hold the messages that it declares")
	}
	return nil
}

// subscribe puts the prefixes and patterns of s into the filter.
func (c *collector) subscribe(s *subscriber) {
	for prefix := range s.prefixes.All {
		c.filter.Add(prefix, s)
	}
	for _, pattern := range s.patterns {
		c.filter.AddPattern(pattern, s)
	}
}

// unsubscribe takes them out again.
func (c *collector) unsubscribe(s *subscriber) {
	for prefix := range s.prefixes.All {
		c.filter.Remove(prefix, s)
	}
	for _, pattern := range s.patterns {
		c.filter.RemovePattern(pattern, s)
	}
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
			c.matched = append(c.matched, s)
		} else if s.spans[len(s.spans)-1].end == r.end {
			continue // It has this span already, by another of its prefixes or patterns.
		}
		s.spans = appendSpan(s.spans, 0, r)
	}
}

// reset clears the result of the last collect.
func (c *collector) reset() {
	for _, s := range c.matched {
		s.spans = s.spans[:0]
	}
	clear(c.matched)
	c.matched, c.found = c.matched[:0], attributeCounts{}
}

// narrow cuts out of the spans of s what it must not get: the messages that have expired at this age, all
// but one in every s.sample, and attributes that it cannot read. It returns how many messages of the chunk
// come before each expired one.
func (c *collector) narrow(s *subscriber, chunk []byte, age time.Duration) (expired []int64) {
	strips := c.found.any > 0 && !s.isCurrent
	if !strips && s.sample <= 1 && c.found.ttl == 0 {
		return nil
	}
	// Both lists share one array, so that a steady stream allocates nothing.
	wide := len(s.spans)
	for _, r := range s.spans[:wide] {
		c.reader.Reset(message.Batch{Bytes: chunk[r.start:r.end]})
		for at, n := r.start, r.first; c.reader.Next(); n++ {
			one := span{at, at + len(c.reader.Encoded()), tally{1, int64(len(c.reader.Payload()))}, n}
			at = one.end
			if a := c.reader.Attributes(); a.HasExpired(age) {
				expired = append(expired, n)
				continue
			}
			if strips {
				one.start += len(c.reader.Block())
			}
			if s.takesSample() {
				s.spans = appendSpan(s.spans, wide, one)
			}
		}
	}
	c.reader.Reset(message.Batch{})
	s.spans = slices.Delete(s.spans, 0, wide)
	return expired
}

// appendSpan appends r, or joins it to the last of the spans from the index first on.
func appendSpan(spans []span, first int, r span) []span {
	if n := len(spans); n > first && spans[n-1].end == r.start {
		spans[n-1].end = r.end
		spans[n-1].add(r.tally)
		return spans
	}
	return append(spans, r)
}

// takesSample counts a matching message, and reports whether s gets it.
func (s *subscriber) takesSample() bool {
	s.sampled++
	if s.sampled < s.sample {
		return false
	}
	s.sampled = 0
	return true
}
