package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/ident"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/protocol/wire"
	"github.com/roq-go/roq/internal/units"
)

var (
	// ErrBadExport means that a file is cut, damaged, or no export at all.
	ErrBadExport = export.ErrBadFile
	// ErrOverLimits means that an export has messages which the new queue's limits would delete. See [ImportConfig.OnOverLimits].
	ErrOverLimits = errors.New("retention would delete imported messages")
)

// ImportConfig describes an import. Only Queue is needed.
type ImportConfig struct {
	// Queue is the name of the new queue, which need not be the one that was exported.
	Queue string
	// Storage has the settings that are to differ from the export's, or from those of the empty queue of that name.
	Storage Storage
	// OnOverLimits is called if messages are too old or too many for the new queue, with a text that says so. If it returns
	// nil, the import goes on, and retention then deletes them. Without it the import fails with [ErrOverLimits].
	OnOverLimits func(warning string) error
	// OnProgress is called after each read.
	OnProgress func(TransferProgress)
}

// ImportResult describes an import that has succeeded.
type ImportResult struct {
	Export ExportSummary `json:"export"`
	// Storage has the new queue's settings.
	Storage Storage `json:"storage"`
	// Replaced says that an empty queue had the name. Its clients end with [ErrNoQueue], and must be started again.
	Replaced bool `json:"replaced,omitempty"`
	// Overwritten has a sentence for each thing of that queue which gave way to the export's.
	Overwritten []string `json:"overwritten,omitempty"`
	// AlreadyImported says that an earlier import has made the queue from this export, and that nothing was changed.
	// Messages that were deleted since then stay deleted.
	AlreadyImported bool `json:"already_imported"`
}

// ImportQueue creates a durable queue from what [Client.ExportQueue] has written, in this cluster or another. The queue
// appears whole or not at all, so after any error the call can be repeated. It has one replica at first, and its health
// is degraded until the others have been copied.
//
// If a queue has the name already, the call fails with [ErrQueueExists], unless that is durable and has never stored a
// message. It is then replaced, and gives the new queue its settings. A file that can seek is read twice: it is checked
// before any of it is sent. The call needs the admin right.
func (c *Client) ImportQueue(ctx context.Context, config ImportConfig, file io.Reader) (result ImportResult, err error) {
	err = c.onQueue(ctx, config.Queue, func(ctx context.Context) error {
		m := &importer{client: c, config: config}
		err := m.run(ctx, file)
		if bsonproto.ReasonOf(err) == ReasonExists {
			return fmt.Errorf("%w: %w", ErrQueueExists, err)
		}
		if err == nil {
			result = ImportResult{Export: summarize(m.file.Manifest, m.file.Bytes), Storage: m.plan.Storage, AlreadyImported: m.plan.Imported}
			result.Replaced, result.Overwritten = m.replaced, m.overwritten
		}
		return err
	})
	return result, err
}

// importer is one run of [Client.ImportQueue].
type importer struct {
	client *Client
	config ImportConfig
	file   *export.Reader
	plan   export.Plan
	// expired counts the messages that the last reading of the file has found too old.
	expired int64
	// These become the fields of [ImportResult].
	replaced    bool
	overwritten []string
}

func (m *importer) run(ctx context.Context, in io.Reader) (err error) {
	rewind := rewinder(in)
	m.file, err = export.NewReader(in)
	if err != nil {
		return err
	}
	request := export.PlanRequest{Cmd: export.CmdPlanImport, Queue: m.config.Queue, Outline: m.file.Manifest.Outline(), Storage: m.config.Storage}
	if err := m.client.gcms.Read(ctx, request, &m.plan); err != nil {
		return err
	}
	if m.plan.Imported {
		return m.readFile(ctx, nil) // Whoever asks again may be testing a copy of the file.
	}
	if rewind != nil {
		if err := m.checkFirst(ctx, in, rewind); err != nil {
			return err
		}
	}
	commit := export.CommitRequest{Cmd: export.CmdCommitImport, Queue: m.config.Queue, QueueID: ident.New(), Storage: m.plan.Storage, Hosts: m.plan.Hosts}
	if m.config.Storage.Replicas == 0 {
		commit.Storage.Replicas = 0 // A default may then still grow with the cluster.
	}
	for _, x := range m.file.Manifest.Queue.Exchanges {
		commit.Epochs = append(commit.Epochs, x.Epoch)
	}
	uploads, err := m.client.openUploads(ctx, commit, m.file.Manifest)
	defer uploads.close() // The hosts keep what is staged only while the connections last.
	if err == nil {
		err = m.upload(ctx, uploads)
	}
	if err == nil && rewind == nil {
		err = m.checkLimits()
	}
	if err == nil {
		err = m.noteReplaced(ctx)
	}
	if err != nil {
		return err
	}
	err = m.client.gcms.Change(ctx, commit)
	if errors.Is(err, ErrOutcomeUnknown) || bsonproto.ReasonOf(err) == ReasonPending {
		return fmt.Errorf("%w; an import is safe to run again", err)
	}
	return err
}

// rewinder returns a function that takes in back to where it is now, or nil if it cannot seek.
func rewinder(in io.Reader) func() error {
	seeker, ok := in.(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil { // It is a pipe.
		return nil
	}
	return func() error {
		_, err := seeker.Seek(start, io.SeekStart)
		return err
	}
}

// checkFirst reads the whole file, and then opens it again.
func (m *importer) checkFirst(ctx context.Context, in io.Reader, rewind func() error) (err error) {
	checked := m.file.Manifest.ID
	if err := m.readFile(ctx, nil); err != nil {
		return err
	}
	if err := m.checkLimits(); err != nil {
		return err
	}
	if err := rewind(); err != nil {
		return fmt.Errorf("cannot read the file again: %w", err)
	}
	m.file, err = export.NewReader(in)
	if err == nil && m.file.Manifest.ID != checked {
		return fmt.Errorf("%w: it has changed since it was checked", ErrBadExport)
	}
	return err
}

func (m *importer) upload(ctx context.Context, uploads uploads) error {
	maxPayload := uploads.maxPayload()
	m.file.Limit = maxPayload + wire.MaxEntryOverhead
	err := uploads[0].send(ctx, export.Block{Kind: export.KindManifest, Body: bsonproto.Marshal(m.file.Manifest)})
	if err == nil {
		err = m.readFile(ctx, func(b export.Block) error { return uploads[b.Exchange].send(ctx, b) })
	}
	if errors.Is(err, export.ErrLargeBlock) {
		return bsonproto.Failf(ReasonConflict, "a message is over the %s that the hosts take (%v): raise --max-message on every host", units.FormatSize(int64(maxPayload)), err)
	}
	for _, u := range uploads {
		if err == nil {
			err = u.awaitReplies(ctx, 0)
		}
	}
	return err
}

// readFile reads the rest of the file, and calls send with each block. Without send it only checks the file.
func (m *importer) readFile(ctx context.Context, send func(export.Block) error) error {
	m.expired = 0
	countExpired := func(e export.Entry) {
		if e.Time < m.plan.ExpiredBefore {
			m.expired += e.Count
		}
	}
	if m.client.memory != nil { // A roqd holds no larger block than its budget allows for.
		m.file.Limit = min(m.file.Limit, int(m.client.memory.Shared()/2))
	}
	for ctx.Err() == nil {
		b, err := m.file.Next(countExpired)
		if err == io.EOF { //nolint:errorlint // An error that wraps it is a failure of the reader.
			return nil
		}
		if err == nil && send != nil {
			err = send(b)
		}
		if err != nil {
			return err
		}
		if m.config.OnProgress != nil {
			progress := progressOf(m.file.Tallies, m.file.Bytes)
			progress.Checking = send == nil
			m.config.OnProgress(progress)
		}
	}
	return context.Cause(ctx)
}

// checkLimits lets the import go on only if retention would keep its messages, or the program agrees.
func (m *importer) checkLimits() error {
	warning := overLimits(m.file.Manifest, m.plan.Storage, m.expired)
	switch {
	case warning == "":
		return nil
	case m.config.OnOverLimits == nil:
		return fmt.Errorf("%w: %s", ErrOverLimits, warning)
	}
	return m.config.OnOverLimits(warning)
}

// overLimits says what retention would delete of an export under the given limits, or returns "". A queue that drops its
// oldest messages is always a little over its own size limit, so only a stricter one counts.
func overLimits(m export.Manifest, limits Storage, expired int64) string {
	var warnings []string
	if messages := summarize(m, 0).Messages; min(expired, messages) > 0 {
		warnings = append(warnings, fmt.Sprintf("%d of the %d messages are older than --max-age %s", min(expired, messages), messages,
			units.FormatDuration(time.Duration(limits.MaxAgeMillis)*time.Millisecond)))
	}
	was := m.Queue.Storage
	isStricter := limits.WhenFull == DropOldest && (limits.MaxBytes < was.MaxBytes || was.WhenFull != DropOldest)
	for i, cut := range m.Cuts {
		if isStricter && cut.MessageBytes > limits.MaxBytes {
			warnings = append(warnings, fmt.Sprintf("Exchange %d has about %s, which is over --max-bytes %s",
				m.Queue.Exchanges[i].ID, units.FormatSize(units.CeilMiB(cut.MessageBytes)), units.FormatSize(limits.MaxBytes)))
			break
		}
	}
	if len(warnings) == 0 {
		return ""
	}
	return strings.Join(warnings, ", and ") + ", so the queue deletes them as soon as no group needs them; to keep them, import with a higher limit"
}
