package cluster

import (
	"time"

	"github.com/roq-go/roq/bsonproto"
)

// SampleInterval is how often an Exchange measures its rates.
const SampleInterval = time.Second

// ReportInterval is how often an Exchange reports although nothing has changed.
const ReportInterval = 5 * time.Second

// WarmUp is the longest that a new run of an Exchange holds publishers back, so that the queue's
// subscribers can attach first.
const WarmUp = 2 * time.Second

// Report is what an Exchange tells its Monitor and Statistics Monitor. It is sent when something
// has changed and now and then besides, and each one replaces the last.
type Report struct {
	Queue string // its ID
	Epoch int64
	// Member is the replica of a durable Exchange that counted this.
	Member int64
	// Age is how long this run has lasted.
	Age time.Duration
	// Open is false during the warm-up.
	Open bool
	// Stats lists all publishers, not only the busiest.
	Stats bsonproto.ExchangeStats
	// PlainSubscribers is the part of Stats.Subscribers that uses the plain port.
	PlainSubscribers int
	Load             Load
}

// OpenOrder is a Monitor's word that the subscribers have attached, which ends a warm-up early.
type OpenOrder struct {
	Queue string // its ID
	Epoch int64
}
