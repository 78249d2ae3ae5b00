// Package wire is the protocol of a host's own port, which the Go client and other hosts speak.
// A connection is a ZMTP DEALER that opens with a BSON [Hello] and gets a [Welcome]. What follows
// depends on the service: [Notice] and [Status] with a Monitor, and binary frames (see [Frame])
// with an Exchange. docs/protocol.md describes it.
package wire

import (
	"context"
	"fmt"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/transport/address"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// Service names what a connection is for.
type Service string

// The services.
const (
	Publish           Service = "publish"            // to an Exchange
	Subscribe         Service = "subscribe"          // to an Exchange
	Work              Service = "work"               // to an Exchange
	Results           Service = "results"            // to an Exchange
	Dead              Service = "dead"               // to a durable Exchange's leader
	Export            Service = "export"             // to a durable Exchange's leader
	Import            Service = "import"             // to a host, which stages an Exchange
	Claim             Service = "claim"              // from a GCM to a host that has staged an Exchange
	MonitorPublisher  Service = "monitor-publisher"  // to a Monitor
	MonitorSubscriber Service = "monitor-subscriber" // to a Monitor
	KPIs              Service = "kpis"               // to a Statistics Monitor
	Measure           Service = "measure"            // from a GCM to a durable Exchange's leader
	Handover          Service = "handover"           // from the target of a move of keys to the leader of its source
	Unfinished        Service = "unfinished"         // from a leader to that of its keys' former home, for an ordered group
	Mesh              Service = "mesh"               // from host to host
)

// MaxDocument bounds the BSON documents that a client takes.
const MaxDocument = 4 << 20

// Hello is a connection's first message.
type Hello struct {
	Service Service `bson:"service"`
	// Level is the highest level that the caller understands. [Greet] sets it.
	Level int `bson:"level,omitempty"`
	// Queue is the queue's ID, so that another queue of the same name is never mistaken for it.
	Queue string `bson:"queue,omitempty"`
	// Epoch names the Exchange's run. To a Monitor, it is the one that the publisher uses now, or the queue's last
	// when the subscriber first reached a Monitor.
	Epoch int64 `bson:"epoch,omitempty"`
	// Cluster is the ID of the cluster that another host belongs to, if it knows that yet.
	Cluster string `bson:"cluster,omitempty"`
	// Client is 16 hexadecimal digits, the same on all connections of a publisher, subscriber or worker.
	Client string `bson:"client,omitempty"`

	// Next is the number of the first message that the publisher will send.
	Next int64 `bson:"next,omitempty"`
	// Fences are the positions of the publisher's last messages in the other Exchanges that it has used.
	Fences []EpochOffset `bson:"fences,omitempty"`

	// Resend says that the publisher has written batches to this Exchange that are not confirmed.
	Resend bool `bson:"resend,omitempty"`

	// From, with Offset or Time, is where a subscriber of a durable Exchange starts. A publisher that resends
	// gives the last [ConfirmFrame.End], if it wants a confirm for each of the batches that are stored already.
	From   Start `bson:"from,omitempty"`
	Offset int64 `bson:"offset,omitempty"`
	Time   int64 `bson:"time,omitempty"` // Unix microseconds
	// Ago, if set, replaces Time. It says how long ago that was, so the two machines' clocks need not
	// agree. [Greet] sets it from Since, if that is not zero.
	Ago   time.Duration `bson:"ago,omitempty"`
	Since time.Time     `bson:"-"`
	// History is the ID of the history that the message at Offset belongs to, or 0 if that is not known.
	History int64 `bson:"history,omitempty"`
	// Limits are the storage limits whose effect a [Measure] request asks about.
	Limits *bsonproto.Storage `bson:"limits,omitempty"`
	// Upload describes the Exchange of an [Import] or a [Claim].
	Upload *export.Upload `bson:"upload,omitempty"`

	// KeysVersion is the version of the key map that the move of a [Handover] leads to.
	KeysVersion int64 `bson:"keysVersion,omitempty"`

	// Group names a worker's group, or the group whose jobs Action is for. Some actions take Limit or Offsets.
	Group   string  `bson:"group,omitempty"`
	Action  Action  `bson:"action,omitempty"`
	Limit   int     `bson:"limit,omitempty"`
	Offsets []int64 `bson:"offsets,omitempty"`

	// Attempt is that of a detached job.
	Attempt int64 `bson:"attempt,omitempty"`

	// GroupID and Progress say what the service [Unfinished] is asked about.
	GroupID  int64          `bson:"groupID,omitempty"`
	Progress *ProgressQuery `bson:"progress,omitempty"`

	// AckTimeout is how long a worker of a transient queue may be silent.
	AckTimeout time.Duration `bson:"ackTimeout,omitempty"`

	// Prefixes select a subscriber's messages, or the jobs of a worker of a transient queue.
	Prefixes [][]byte `bson:"prefixes,omitempty"`
	// Patterns select more of them. A host of level 1 would ignore them.
	Patterns []string `bson:"patterns,omitempty"`
	// Sample asks for one matching message in so many.
	Sample int `bson:"sample,omitempty"`
	// Lossy asks to lose messages rather than slow the publishers.
	Lossy bool `bson:"lossy,omitempty"`
}

// Start says how a subscriber's starting point is given.
type Start string

// The ways to start.
const (
	FromNow    Start = ""
	FromOffset Start = "offset"
	FromTime   Start = "time"
)

// Welcome answers a [Hello].
type Welcome struct {
	bsonproto.Reply `bson:",inline"`
	// Level is the highest level that the host understands. [Accept] sets it.
	Level int `bson:"level,omitempty"`
	// ClusterLevel, to a publisher, is the cluster's level as far as the Exchange knows.
	ClusterLevel int `bson:"clusterLevel,omitempty"`
	// Offset counts the messages that the Exchange took before this stream starts, and End all that a durable one has stored.
	Offset      int64 `bson:"offset,omitempty"`
	End         int64 `bson:"end,omitempty"`
	MaxPayload  int   `bson:"maxPayload,omitempty"`
	Subscribers int   `bson:"subscribers,omitempty"`
	// Largest bounds the size of the stored jobs, which an earlier, higher MaxPayload may have let in.
	Largest int `bson:"largest,omitempty"`
	// History is the ID of the history that the message at Offset belongs to. Rewound counts the messages
	// that the subscriber has read from another history. Trimmed says that messages after the time
	// that it asked for have been deleted.
	History int64 `bson:"history,omitempty"`
	Rewound int64 `bson:"rewound,omitempty"`
	Trimmed bool  `bson:"trimmed,omitempty"`
	// Fences, to a [Locate] request, are the places in other Exchanges that precede the message at Offset.
	Fences []EpochOffset `bson:"fences,omitempty"`
	// Excess counts the messages that the limits in the Hello would delete.
	Excess int64 `bson:"excess,omitempty"`
	// Delayed, to a [Measure] request, counts the messages that are not due yet.
	Delayed int64 `bson:"delayed,omitempty"`
	// Manifest, to a [Claim], is the export.Manifest that came with the upload, if any did.
	Manifest []byte `bson:"manifest,omitempty"`
	// Known says that the Exchange remembers the publisher, and so can recognise a resend.
	Known bool `bson:"known,omitempty"`
	// Host is the ID of a host that welcomes another.
	Host string `bson:"host,omitempty"`
	// Leader, in a refusal, names the host that leads a durable Exchange, if that is known.
	Leader string `bson:"leader,omitempty"`
	// StatPeriod is how often a Monitor wants a subscriber's KPI.
	StatPeriod time.Duration `bson:"statPeriod,omitempty"`
}

// EpochOffset is a place in the stream of one run of an Exchange: after its first Offset messages.
type EpochOffset struct {
	Epoch  int64 `bson:"epoch"`
	Offset int64 `bson:"offset"`
}

// Open connects to the host of this name, and introduces the caller.
func Open(ctx context.Context, dialer Dialer, host string, hello Hello) (*zmtp.Conn, Welcome, error) {
	ctx, cancel := context.WithTimeout(ctx, zmtp.HandshakeTimeout)
	defer cancel()
	c, err := dialer.Dial(ctx, address.OfHost(host), zmtp.Dealer)
	if err != nil {
		return nil, Welcome{}, err
	}
	return Greet(ctx, c, hello)
}

// Greet is the part of [Open] that follows the dial. It closes c if it fails.
func Greet(ctx context.Context, c *zmtp.Conn, hello Hello) (*zmtp.Conn, Welcome, error) {
	var welcome Welcome
	hello.Level = level.Current
	if !hello.Since.IsZero() {
		hello.Ago = max(time.Since(hello.Since), 1)
	}
	err := c.RunOrClose(ctx, func() error {
		if err := Send(c, hello); err != nil {
			return err
		}
		if err := Receive(c, MaxDocument, &welcome); err != nil {
			return err
		}
		return welcome.Err()
	})
	if err != nil {
		c.Close()
		return nil, welcome, err
	}
	return c, welcome, nil
}

// ParseHello fails on an option that this version does not know.
func ParseHello(data []byte) (Hello, error) {
	var hello Hello
	if err := level.Decode(data, &hello); err != nil {
		return hello, err
	}
	if hello.From != FromNow && hello.From != FromOffset && hello.From != FromTime {
		return hello, fmt.Errorf("the start %.32q is unknown to this version of RoQ", hello.From)
	}
	hello.Level = level.Of(hello.Level)
	return hello, nil
}

// Accept answers a [Hello] with success.
func Accept(c *zmtp.Conn, welcome Welcome) error {
	welcome.Level = level.Current
	return Send(c, welcome)
}

// Refuse answers a [Hello] with a failure. Being refused is ordinary while a queue changes, so it
// returns an error only if the answer could not be sent.
func Refuse(c *zmtp.Conn, reason bsonproto.Reason, format string, args ...any) error {
	err := Send(c, bsonproto.Failf(reason, format, args...).Reply())
	c.Linger()
	return err
}

// Send queues one BSON document.
func Send(c *zmtp.Conn, doc any) error { return c.Send(bsonproto.Marshal(doc)) }

// Receive reads one BSON document.
func Receive(c *zmtp.Conn, limit int, doc any) error {
	frame, err := ReceiveOne(c, limit)
	if err != nil {
		return err
	}
	return bsonproto.Unmarshal(frame, doc)
}

// ReceiveOne reads a message of one frame, which is valid until the connection is read again.
func ReceiveOne(c *zmtp.Conn, limit int) ([]byte, error) {
	frames, err := c.Receive(limit)
	if err != nil {
		return nil, err
	}
	if len(frames) != 1 {
		return nil, fmt.Errorf("want one frame, got %d", len(frames))
	}
	return frames[0], nil
}

// Notice is what a Monitor tells a Go client. It sends one every second, empty if nothing has changed.
type Notice struct {
	// Queue is sent at first, and after each change.
	Queue *bsonproto.Queue `bson:"queue,omitempty"`
	// Assigned is the epoch of the Exchange that the publisher should use.
	Assigned int64 `bson:"assigned,omitempty"`
	// Unsure says that the Monitor cannot reach a GCM, and so may have been replaced without knowing.
	Unsure bool `bson:"unsure,omitempty"`
}

// Status is what a Go client tells a Monitor.
type Status struct {
	// Using is the epoch of an Exchange that the publisher chose for itself.
	Using int64                    `bson:"using,omitempty"`
	KPI   *bsonproto.SubscriberKPI `bson:"kpi,omitempty"`
}
