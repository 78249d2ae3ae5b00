package msglog

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/roq-go/roq/exchange/internal/delays"
	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/protocol/export"
	"github.com/roq-go/roq/internal/storage/commitlog"
	"github.com/roq-go/roq/internal/storage/replica"
	"github.com/roq-go/roq/internal/testkit/faultfs"
)

// exportSource is a Raft group of one that commits each proposal at once. It has only the methods that an export calls.
type exportSource struct {
	Replica
	t       *testing.T
	log     *commitlog.Log
	machine replica.StateMachine
}

func (r *exportSource) Log() *commitlog.Log { return r.log }
func (r *exportSource) Trim(int64)          {}

func (r *exportSource) Propose(_ replica.Leadership, p replica.Proposal) error {
	go r.commit(p.Data) // The caller holds the store's lock, and waits for this.
	return nil
}

func (r *exportSource) commit(data []byte) {
	m, _ := record.DecodeMessages(data)
	entries := []commitlog.Entry{{Index: r.log.Last().Index + 1, Term: 1, Type: replica.TypeProposal, Count: m.Batch.Count, Data: data}}
	if err := errors.Join(r.log.Append(entries), r.machine.Apply(entries[0])); err != nil {
		r.t.Error(err)
	}
}

func batchWithKeys(keys ...string) (b message.Batch) {
	for _, key := range keys {
		b.Append([]byte(key), []byte("p"), []byte("payload"))
	}
	return b
}

func delayOf(key string) record.Delay {
	var u delays.Update
	batch := batchWithKeys(key)
	u.Add(1, 1, len(batch.Bytes), 0)
	return record.Delay{Update: u.Encode(), Batch: batch}
}

func keepOf(offset int64, copied []byte) record.Keep {
	job := jobs.Kept{Offset: offset, Status: jobs.Dead}
	job.Parts[jobs.CopyPart] = jobs.Part{Size: int64(len(copied)), Bytes: copied}
	u := jobs.Update{Delta: jobs.Delta{Cursor: offset}, Keeps: true, Kept: []jobs.Kept{job}, Summary: jobs.Summary{Jobs: 1, FirstPart: 1, FirstUncopied: 9}}
	return record.Keep{Group: 1, Update: u.Append(nil)}
}

// exportOf returns the cut and the blocks of a log that has these records.
func exportOf(t *testing.T, records ...record.Record) (cut export.Cut, blocks []export.Block) {
	log, err := commitlog.Create("/log", commitlog.Point{Index: 1, Term: 1}, commitlog.Options{FS: faultfs.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	source := &exportSource{t: t, log: log}
	store, err := Open(Config{Clock: time.Now, DiskFault: func() error { return nil }, OpenReplica: func(machine replica.StateMachine) (Replica, error) {
		source.machine = machine
		return source, nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range records {
		source.commit(record.Encode(r))
	}
	source.machine.Lead(1)
	defer source.machine.Lead(0)
	x, err := store.Export(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer x.Close()
	if held := source.machine.FirstNeeded(); held == 0 || held > uint64(x.Cut.Base)+1 {
		t.Errorf("the log is held from %d on, and the export begins after %d", held, x.Cut.Base)
	}
	for err == nil && !x.Done() {
		err = x.SendNext(t.Context(), func(b export.Block) error {
			b.Body = bytes.Clone(b.Body)
			blocks = append(blocks, b)
			return nil
		})
	}
	if err != nil {
		t.Fatal(err)
	}
	return x.Cut, blocks
}

func stageBlocks(cut export.Cut, blocks []export.Block, maxPayload int) (*Import, error) {
	m, err := NewImport("/staged", commitlog.Options{FS: faultfs.New()}, export.Upload{Cut: cut}, maxPayload)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	finished := false
	for _, b := range blocks {
		finished, err = m.Add(b)
		if err != nil {
			return nil, err
		}
	}
	if !finished {
		return nil, errors.New("the import is not finished")
	}
	return m, nil
}

func TestAnExportBeginsInTheMiddleOfABatch(t *testing.T) {
	t.Parallel()
	cut, blocks := exportOf(t,
		delayOf("waiting"), record.Messages{Batch: batchWithKeys("gone1")}, record.History{ID: 7}, keepOf(1, batchWithKeys("dead").Bytes),
		record.Messages{Batch: batchWithKeys("gone2", "kept3")}, record.Fence{Positions: []record.EpochOffset{{Epoch: 2, Offset: 5}}}, record.Trim{Offset: 2})
	if cut.Base != 1 || cut.Start != 2 || cut.End != 3 || cut.Delayed != 1 || len(cut.Fences) != 1 {
		t.Errorf("the cut is %+v", cut)
	}
	entries := string(blocks[len(blocks)-1].Body)
	for key, want := range map[string]bool{"waiting": true, "dead": true, "kept3": true, "gone": false} {
		if strings.Contains(entries, key) != want {
			t.Errorf("%s is in the export: %v", key, !want)
		}
	}
	m, err := stageBlocks(cut, blocks, len("payload"))
	if err != nil {
		t.Fatal(err)
	}
	if s := m.state; s.Offset != 3 || s.TrimmedUpTo != 2 || s.groups[1].Kept.Jobs != 1 || s.usage.end().index != cut.Last {
		t.Errorf("the imported state is %+v", s)
	}
	if _, err := stageBlocks(cut, blocks, len("payload")-1); err == nil || !strings.Contains(err.Error(), "--max-message") {
		t.Errorf("under a lower limit: %v", err)
	}
}

func TestAnImportRefusesWhatNoLeaderWrites(t *testing.T) {
	t.Parallel()
	miscounted, misdescribed := batchWithKeys("a", "b"), delayOf("a")
	miscounted.Count, misdescribed.Batch = 3, batchWithKeys("longer")
	for cause, r := range map[string]record.Record{
		"says that it has 3":         record.Messages{Batch: miscounted},
		"not of the size":            misdescribed,
		"malformed message":          keepOf(1, []byte("no frames")),
		"its cursor lies outside":    keepOf(2, nil),
		"too many fences":            record.Fence{Positions: make([]record.EpochOffset, 33)},
		"expired message lies":       record.Expired{Total: 1, Last: 2},
		"its job -1 is out of range": record.Progress{Group: 1, Delta: jobs.Delta{Put: []jobs.Job{{Offset: -1}}}.Append(nil)},
	} {
		cut, blocks := exportOf(t, record.Messages{Batch: batchWithKeys("first")}, r)
		if _, err := stageBlocks(cut, blocks, 100); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal that says %q", err, cause)
		}
	}
}
