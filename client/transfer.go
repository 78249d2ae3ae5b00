package client

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/transport/zmtp"
)

// This file has what [Client.ExportQueue] and [Client.ImportQueue] share.

// ExportSummary says what an export holds.
type ExportSummary struct {
	// Queue is the name of the queue that was exported, and Time is when.
	Queue     string    `json:"queue"`
	Time      time.Time `json:"time"`
	Exchanges int       `json:"exchanges"`
	// Keyed is set if the queue was keyed.
	Keyed *Keyed `json:"keyed,omitempty"`
	// Messages does not count the Delayed ones, which were not due yet.
	Messages    int64 `json:"messages"`
	Delayed     int64 `json:"delayed_messages"`
	Groups      int   `json:"groups"`
	Subscribers int   `json:"named_subscribers"`
	// Bytes is the size of the file.
	Bytes int64 `json:"bytes"`
}

func summarize(m export.Manifest, bytes int64) ExportSummary {
	s := ExportSummary{
		Queue: m.Queue.Name, Time: m.Time.UTC(), Exchanges: len(m.Cuts), Groups: len(m.Queue.Groups), Subscribers: len(m.Queue.Subscribers), Bytes: bytes,
		Keyed: m.Queue.Keyed,
	}
	for _, cut := range m.Cuts {
		s.Messages, s.Delayed = s.Messages+cut.End-cut.Start-cut.Purged, s.Delayed+cut.Delayed
	}
	return s
}

// TransferProgress says how far an export or an import has come.
type TransferProgress struct {
	// Checking is set while an import reads its file for the first time, and sends nothing.
	Checking bool
	// Done goes from 0 to 1, by the share of the logs' entries.
	Done float64
	// Messages and Bytes count what has been read or written of the file.
	Messages, Bytes int64
}

func progressOf(tallies []export.Tally, bytes int64) TransferProgress {
	p := TransferProgress{Done: 1, Bytes: bytes}
	var entries, all float64
	for _, t := range tallies {
		entries, all, p.Messages = entries+float64(t.Entries), all+float64(t.Cut.Last-t.Cut.Base), p.Messages+t.Messages
	}
	if all > 0 {
		p.Done = entries / all
	}
	return p
}

var errHostSilent = fmt.Errorf("the host was silent for %v", wire.BlockTimeout)

// readBlock waits for as long as bytes keep arriving, since a large block may take long on a slow link.
func readBlock(c *zmtp.Conn, limit int) (export.Block, error) {
	for buffered := len(c.Buffered()); ; buffered = len(c.Buffered()) {
		c.SetReadDeadline(time.Now().Add(wire.BlockTimeout))
		b, err := wire.ReadBlock(c, limit)
		switch {
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return b, err
		case len(c.Buffered()) == buffered:
			return b, errHostSilent
		}
	}
}

// transferError describes the failure of a connection to a host. Unless the host has given a reason, trying again may help.
func transferError(exchange int, host string, err error) error {
	if !isHostAnswer(err) && !errors.Is(err, ErrRefused) {
		err = fmt.Errorf("%w (%w)", bsonproto.Failf(ReasonUnavailable, "the connection has failed, so try again"), err)
	}
	return fmt.Errorf("at Exchange %d on %s: %w", exchange, host, err)
}
