package faults

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/roq-go/roq/client"
)

// Like its payload, a message's key, headers, delay and TTL follow from its name.

const (
	// receiptPublisher and timedPublisher ask for receipts. Only the second gives its messages delays and TTLs.
	receiptPublisher, timedPublisher = 2, bulkPublisher + 1
	// longDelay is longer than retention keeps a segment.
	longDelay = 20 * time.Second
	// distant is longer than any run, and shorter than a leap of the clocks.
	distant = 7 * 24 * time.Hour
)

// key is one of the run's keys, and says whether the filtered subscriber must get it.
type key struct {
	text    string
	watched bool
}

var (
	watchedPrefixes, watchedPatterns = []string{"audit."}, []string{"order.*.paid", "*.audit.us.>"}
	// auditPatterns match the auditKeys, and narrowly miss the otherKeys.
	auditPatterns = []string{"order.audit.>", "audit.*"}
	auditKeys     = []key{{"order.audit.us", false}, {"order.audit.us.east", true}, {"audit.eu", true}}
	otherKeys     = []key{
		{"order.audit", false}, {"order.eu.paid", true}, {"order.eu.paid.late", false}, {"order.audits.eu", false},
		{"audit.eu.paid", true}, {"order.paid", false}, {"audit", false},
	}
)

func (m message) key() key {
	switch m.Publisher {
	case bulkPublisher: // It keeps pace with the filtered subscriber, who so needs some of its messages.
		if m.Number%2 == 0 || m.Number == 1 {
			return key{"order.bulk.paid", true}
		}
		return key{"order", false}
	case auditPublisher:
		return auditKeys[m.Number%len(auditKeys)]
	}
	return otherKeys[m.Number%len(otherKeys)]
}

// headers gives some to two messages in three, and to a few as many as there may be.
func (m message) headers() client.Headers {
	if m.Number%3 == 2 {
		return nil
	}
	headers := client.Headers{"name": string(m.label())}
	if m.Number%3 == 0 {
		headers["empty"], headers["text"] = "", strings.Repeat("é ✓", m.Number%5)
	}
	for m.Number%100 == 9 && len(headers) < client.MaxHeaders {
		headers[fmt.Sprint("h", len(headers))] = fmt.Sprint(m.Number)
	}
	return headers
}

// times returns the message's delay and TTL, or zeros.
func (m message) times() (delay, ttl time.Duration) {
	if m.Publisher != timedPublisher {
		return 0, 0
	}
	spread := time.Duration(1+m.Number*37%2000) * time.Millisecond
	switch m.Number % 11 {
	case 0, 1:
		return longDelay + spread, 0
	case 2:
		return 0, time.Microsecond
	case 3:
		return 0, spread
	case 4:
		return 0, distant
	case 5:
		return spread, 3 * time.Second
	case 6:
		return spread, distant
	case 7:
		return distant, 0
	}
	return spread, 0
}

func (m message) delay() time.Duration {
	delay, _ := m.times()
	return delay
}

// isPerishable reports whether the message expires during a run.
func (m message) isPerishable() bool {
	_, ttl := m.times()
	return ttl != 0 && ttl != distant
}

// mustArrive reports whether every reader must get the message, if it is stored.
func (m message) mustArrive() bool { return !m.isPerishable() && m.delay() != distant }

func (m message) outgoing(u Unit) client.Outgoing {
	delay, ttl := m.times()
	return client.Outgoing{Key: []byte(m.key().text), Payload: m.payload(u), Headers: m.headers(), Delay: delay, TTL: ttl}
}

// identify returns the name of a message, or zero unless it has just the payload, key and headers that it was given.
func identify(key, payload []byte, headers client.Headers, u Unit) message {
	m := parseMessage(payload, u)
	if string(key) != m.key().text || !maps.Equal(headers, m.headers()) {
		return message{}
	}
	return m
}

func (u Unit) identify(received client.Message) message {
	return identify(received.Key, received.Payload, received.Headers(), u)
}

// identifyDeadLetter passes over the headers that say where and why a job has died.
func (c *cluster) identifyDeadLetter(received client.Message) message {
	headers := received.Headers()
	for _, name := range []string{client.HeaderError, client.HeaderAttempts, client.HeaderQueue, client.HeaderGroup, client.HeaderJob} {
		delete(headers, name)
	}
	return identify(received.Key, received.Payload, headers, c.Unit)
}
