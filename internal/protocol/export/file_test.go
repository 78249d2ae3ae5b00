package export

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/cluster"
)

func sample() (Manifest, []Block) {
	m := Manifest{
		ID:    "0123456789abcdef",
		Queue: Definition{Name: "q", LastID: 9, LastExchange: 2, LastEpoch: 2, Exchanges: []Exchange{{1, 1, true}, {2, 2, false}}, Groups: []bsonproto.Group{{Name: "g", ID: 9}}},
		Cuts:  []Cut{{Base: 4, Last: 7, Start: 10, End: 15, StateBytes: 5}, {Base: 1, Last: 1, StateBytes: 2}},
	}
	return m, []Block{
		{KindState, 0, []byte("sta")}, {KindState, 1, []byte("{}")}, {KindState, 0, []byte("te")},
		{KindEntries, 0, Entry{Type: Blank, Time: 1}.Append(Entry{Type: Record, Count: 3, Time: 1, Data: []byte("abc")}.Append(nil))},
		{KindEntries, 0, Entry{Type: Lost, Count: 2, Time: 2}.Append(nil)},
	}
}

func encode(t testing.TB, m Manifest, blocks []Block) []byte {
	var file bytes.Buffer
	w, err := NewWriter(&file, m)
	if err != nil {
		t.Fatal(err)
	}
	for _, b := range blocks {
		err = errors.Join(err, w.Add(b))
	}
	if err := errors.Join(err, w.Finish()); err != nil || w.Bytes != int64(file.Len()) {
		t.Fatalf("counted %d of %d bytes: %v", w.Bytes, file.Len(), err)
	}
	return file.Bytes()
}

func decode(file []byte) (blocks []Block, _ error) {
	r, err := NewReader(bytes.NewReader(file))
	for err == nil {
		var b Block
		b, err = r.Next(nil)
		if err == nil {
			b.Body = bytes.Clone(b.Body)
			blocks = append(blocks, b)
		}
	}
	if errors.Is(err, io.EOF) {
		return blocks, nil
	}
	return nil, err
}

func expectRefused(t *testing.T, what string, file []byte, cause string) {
	t.Helper()
	if _, err := decode(file); !errors.Is(err, ErrBadFile) || !strings.Contains(err.Error(), cause) {
		t.Errorf("%s: got %v, want a refusal that says %q", what, err, cause)
	}
}

func TestEveryCutAndEveryFlippedBitIsRefused(t *testing.T) {
	m, blocks := sample()
	file := encode(t, m, blocks)
	if got, err := decode(file); err != nil || !reflect.DeepEqual(got, blocks) {
		t.Fatalf("read %v, %v", got, err)
	}
	expectRefused(t, "nothing", nil, "empty")
	expectRefused(t, "text", []byte("hello"), "not what 'roqctl queue export' writes")
	expectRefused(t, "two files", slices.Concat(file, file), "goes on after its end")
	for i := 1; i < len(file); i++ {
		expectRefused(t, "a cut", file[:i], "cut short")
	}
	for i := range file {
		flipped := bytes.Clone(file)
		flipped[i] ^= 1 << (i % 8)
		switch {
		case i < len(magic):
			expectRefused(t, "a flip", flipped, "not what")
		case i < len(magic)+4:
			expectRefused(t, "a flip", flipped, "reads format 1")
		default:
			expectRefused(t, "a flip", flipped, "damaged")
		}
	}
}

func TestBlocksMustAddUpToTheManifest(t *testing.T) {
	for cause, spoil := range map[string]func(*Manifest, []Block) []Block{
		"lacks a part of Exchange 1": func(_ *Manifest, b []Block) []Block { return b[:4] },
		"longer than the manifest":   func(_ *Manifest, b []Block) []Block { return append(b, b[4]) },
		"out of place":               func(_ *Manifest, b []Block) []Block { return b[1:] },
		"belongs to no Exchange":     func(_ *Manifest, b []Block) []Block { return append(b, Block{KindState, 2, []byte("x")}) },
		"longer than its block":      func(_ *Manifest, b []Block) []Block { b[3].Body = b[3].Body[:entryHeaderSize+1]; return b },
		"unknown type":               func(_ *Manifest, b []Block) []Block { b[4].Body[0] = 9; return b },
		"no valid ID":                func(m *Manifest, b []Block) []Block { m.ID = "../../../../../.."[:idLength]; return b },
		"repeated or out of range":   func(m *Manifest, b []Block) []Block { m.Queue.LastID = 8; return b },
		"out of order":               func(m *Manifest, b []Block) []Block { m.Queue.Exchanges[1].Epoch = 1; return b },
		"no Exchange that takes":     func(m *Manifest, b []Block) []Block { m.Queue.Exchanges[1].Sealed = true; return b },
		"bounds of a log":            func(m *Manifest, b []Block) []Block { m.Cuts[1].Base = 0; return b },
		"last IDs":                   func(m *Manifest, b []Block) []Block { m.Queue.LastEpoch = maxEpoch + 1; return b },
	} {
		m, blocks := sample()
		blocks = spoil(&m, blocks)
		expectRefused(t, cause, encode(t, m, blocks), cause)
	}
}

// A field that a later feature adds to a queue must either be exported, or be listed here as one that says where and
// how the queue runs.
func TestDefinitionHasAllOfAQueue(t *testing.T) {
	ofTheCluster := []string{"ID", "Revision", "Running", "Monitor", "Blocks", "BeforeRestore", "ValuesRevision", "GoneFronts", "ImportedFrom", "IDBase"}
	for field := range reflect.TypeFor[cluster.Queue]().Fields() {
		if _, exported := reflect.TypeFor[Definition]().FieldByName(field.Name); exported == slices.Contains(ofTheCluster, field.Name) {
			t.Errorf("decide whether an export holds a queue's %s", field.Name)
		}
	}
}

func FuzzReader(f *testing.F) {
	m, blocks := sample()
	f.Add(encode(f, m, blocks))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := decode(file); err != nil && !errors.Is(err, ErrBadFile) && !errors.Is(err, ErrLargeBlock) {
			t.Fatal(err)
		}
	})
}
