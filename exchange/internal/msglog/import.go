package msglog

import (
	"errors"
	"fmt"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
)

// Import stages the log that an [Export] has read. It trusts nothing in that: see importcheck.go.
type Import struct {
	log    *replica.Staged
	tally  export.Tally
	bounds bounds
	// saved collects the checkpoint, which is decoded into state once it is whole.
	saved []byte
	state state
	// index and offset are those of the last entry.
	index, offset int64
}

// NewImport creates a staged log in dir. The caller must close it.
func NewImport(dir string, options commitlog.Options, upload export.Upload, maxPayload int) (*Import, error) {
	cut := upload.Cut
	options.SegmentBytes = (&Settings{Storage: bsonproto.Storage{MaxBytes: max(upload.MaxBytes, cut.Bytes)}}).segmentBytes()
	log, err := replica.CreateStaged(dir, options, uint64(cut.Base), cut.Start)
	if err != nil {
		return nil, err
	}
	return &Import{log: log, tally: export.Tally{Cut: cut}, bounds: bounds{cut, maxPayload}, index: cut.Base, offset: cut.Start}, nil
}

// Add stores the next block. It reports whether that was the last, and the log is then durable. After an error it must
// not be called again.
func (m *Import) Add(b export.Block) (finished bool, _ error) {
	entries, err := m.check(b)
	if _, hasReason := errors.AsType[*bsonproto.Failure](err); hasReason {
		return false, err
	}
	if err != nil {
		return false, bsonproto.Failf(bsonproto.ReasonInvalid, "the export is malformed: %.300v", err)
	}
	if err := m.log.Append(entries); err != nil || !m.tally.Done() {
		return false, err
	}
	err = m.log.Finish(m.state.encode())
	return err == nil, err
}

// check returns the entries of a block, and brings the state up to date with it.
func (m *Import) check(b export.Block) ([]commitlog.Entry, error) {
	var entries []commitlog.Entry
	if err := m.tally.Add(b, func(e export.Entry) {
		m.index, m.offset = m.index+1, m.offset+e.Count
		entry := commitlog.Entry{Index: uint64(m.index), Offset: m.offset, Count: e.Count, Time: e.Time, Data: e.Data}
		switch e.Type {
		case export.Record:
			entry.Type = replica.TypeProposal
		case export.Lost:
			entry.Type = replica.TypeLost
		}
		entries = append(entries, entry)
	}); err != nil {
		return nil, err
	}
	if b.Kind == export.KindState {
		return nil, m.addState(b.Body)
	}
	for _, e := range entries {
		if err := m.addEntry(e); err != nil {
			return nil, fmt.Errorf("entry %d: %w", e.Index, err)
		}
	}
	return entries, nil
}

func (m *Import) addState(piece []byte) (err error) {
	m.saved = append(m.saved, piece...)
	if int64(len(m.saved)) < m.tally.Cut.StateBytes {
		return nil
	}
	m.state, err = decodeState(m.saved)
	m.saved = nil
	if err != nil {
		return err
	}
	// What the entries show is counted from them.
	m.state.usage, m.state.LargestBatch, m.state.LastCall = nil, 0, 0
	clear(m.state.publishers)
	return m.bounds.checkState(&m.state)
}

func (m *Import) addEntry(e commitlog.Entry) error {
	var r record.Record = record.Barrier{} // An entry without a record counts as an empty one.
	if e.Type == replica.TypeProposal {
		var err error
		r, err = record.Decode(e.Data)
		if err == nil {
			err = m.bounds.checkRecord(e, r)
		}
		if err != nil {
			return err
		}
	}
	m.state.count(e, r)
	m.state.LargestBatch = max(m.state.LargestBatch, len(e.Data))
	return nil
}

// Close closes the log's files.
func (m *Import) Close() error { return m.log.Close() }
