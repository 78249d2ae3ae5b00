package msglog

import (
	"encoding/hex"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/exchange/internal/jobs"
	"github.com/roq-go/roq/exchange/internal/record"
	"github.com/roq-go/roq/internal/storage/commitlog"
)

func TestCheckpointsKeepTheirBytes(t *testing.T) {
	t.Parallel()
	job := jobs.Job{Offset: 16, Time: 17, Attempts: 18, NotBefore: 19, Dead: true, Error: "e", CallID: "c", Copy: []byte("m")}
	s := state{
		Index: 1, Offset: 2, TrimmedUpTo: 3, Closed: true, LargestBatch: 4,
		Fences: []fence{{5, record.EpochOffset{Epoch: 6, Offset: 7}}}, Histories: []history{{8, 9}},
		publishers: map[uint64]storedPublisher{10: {ID: 10, Next: 11, Offset: 12, Micros: 13}},
		groups:     map[int64]*jobs.State{14: {Cursor: 15, Jobs: map[int64]jobs.Job{16: job}}},
	}
	const want = "28010000036c656467657200a500000010696e6465780001000000106f66667365740002000000107374617274000300000008636c6f736564000110" +
		"6c61726765737400040000000466656e6365730038000000033000300000001061740005000000036f74686572001c0000001065706f636800060000" +
		"00106f6666736574000700000000000004686973746f72696573001d0000000330001500000010617400080000001069640009000000000000047365" +
		"6e6465727300360000000330002e000000106964000a000000106e657874000b000000106f6666736574000c000000106865617264000d0000000000" +
		"0467726f757073002f00000003300027000000106964000e000000057374617465000e000000001e0200202224260202020265636d000000"
	if got := hex.EncodeToString(s.encode()); got != want {
		t.Errorf("the checkpoint is %s", got)
	}
	if decoded, err := decodeState(s.encode()); err != nil || !reflect.DeepEqual(decoded, s) {
		t.Errorf("it is decoded as %+v, %v", decoded, err)
	}
}

func TestFormat1ForgetsPublishersByTime(t *testing.T) {
	t.Parallel()
	s := newState()
	s.publishers[1], s.publishers[2] = storedPublisher{Micros: 9}, storedPublisher{Micros: 10}
	err := s.apply(commitlog.Entry{}, record.ForgetPublishersByTime{Micros: 10})
	if left := slices.Collect(maps.Keys(s.publishers)); err != nil || !slices.Equal(left, []uint64{2}) {
		t.Errorf("the publishers %v are left: %v", left, err)
	}
}

func TestARecordOfAnUnknownKindIsRefused(t *testing.T) {
	t.Parallel()
	machine, data := stateMachine{&Store{state: newState()}}, record.Encode(record.Barrier{})
	if err := machine.Apply(commitlog.Entry{Index: 1, Data: data}); err != nil {
		t.Fatal(err)
	}
	data[0] = 'z'
	if err := machine.Apply(commitlog.Entry{Index: 2, Data: data}); err == nil || !strings.Contains(err.Error(), "a newer one") {
		t.Fatalf("got %v, want an error that asks for a newer version", err)
	}
}
