package export

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"slices"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/internal/protocol/level"
)

const (
	magic = "RoQ export\n"
	// version rises when a release writes what an earlier one would misread.
	version = 1
	// A block's header has its kind, its Exchange, the size of its body, and a checksum.
	headerSize, sumSize = 1 + 2 + 4 + sumSize, 4
	// MaxBlock is above the largest entry that any log can hold.
	MaxBlock = 1<<30 + BlockSize
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

var (
	// ErrBadFile is wrapped by the errors for a file that is cut, damaged, or no export.
	ErrBadFile = errors.New("the file cannot be imported")
	// ErrLargeBlock means that a block is over [Reader.Limit].
	ErrLargeBlock = errors.New("a block is too large")
)

// Writer writes a file. Each checksum covers all that precedes it, so blocks cannot go missing or change places.
type Writer struct {
	out io.Writer
	sum uint32
	// Bytes counts what has been written.
	Bytes int64
}

// NewWriter writes the start of a file. The caller adds the Exchanges' blocks, and calls Finish.
func NewWriter(out io.Writer, m Manifest) (*Writer, error) {
	encoded := bsonproto.Marshal(m)
	if len(encoded) > MaxManifest {
		return nil, fmt.Errorf("the queue's definition has %d bytes, and an export holds %d: remove shared values or groups", len(encoded), MaxManifest)
	}
	w := &Writer{out: out}
	start := binary.BigEndian.AppendUint32([]byte(magic), version)
	w.sum = crc32.Update(0, castagnoli, start)
	if err := w.write(start); err != nil {
		return nil, err
	}
	return w, w.Add(Block{Kind: KindManifest, Body: encoded})
}

// Add writes a block.
func (w *Writer) Add(b Block) error {
	header := binary.BigEndian.AppendUint16([]byte{byte(b.Kind)}, uint16(b.Exchange))
	header = binary.BigEndian.AppendUint32(header, uint32(len(b.Body)))
	w.sum = crc32.Update(w.sum, castagnoli, header)
	header = binary.BigEndian.AppendUint32(header, w.sum)
	w.sum = crc32.Update(w.sum, castagnoli, b.Body)
	return w.write(header, b.Body, binary.BigEndian.AppendUint32(nil, w.sum))
}

// Finish writes the trailer, without which a file counts as cut.
func (w *Writer) Finish() error { return w.Add(Block{Kind: KindTrailer}) }

func (w *Writer) write(parts ...[]byte) error {
	for _, part := range parts {
		n, err := w.out.Write(part)
		w.Bytes += int64(n)
		if err != nil {
			return fmt.Errorf("cannot write the export: %w", err)
		}
	}
	return nil
}

// Reader reads a file, and checks all of it that can be checked without knowing the records.
type Reader struct {
	Manifest Manifest
	// Tallies has one element for each Exchange.
	Tallies []Tally
	// Limit bounds the body of a block. It starts as [MaxBlock].
	Limit int
	// Bytes counts what has been read.
	Bytes int64

	in   io.Reader
	sum  uint32
	body bytes.Buffer
}

// NewReader reads a file's manifest.
func NewReader(in io.Reader) (*Reader, error) {
	r := &Reader{in: in, Limit: MaxManifest}
	if err := r.readVersion(); err != nil {
		return nil, err
	}
	b, err := r.readBlock()
	switch {
	case errors.Is(err, ErrLargeBlock), err == nil && b.Kind != KindManifest:
		return nil, badFile("it does not begin with a manifest")
	case err != nil:
		return nil, err
	}
	if err := level.Decode(bytes.Clone(b.Body), &r.Manifest); err != nil {
		return nil, badFile("its manifest cannot be read: %.300v", err)
	}
	if err := r.Manifest.Check(); err != nil {
		return nil, badFile("its manifest is malformed: %v", err)
	}
	for _, cut := range r.Manifest.Cuts {
		r.Tallies = append(r.Tallies, Tally{Cut: cut})
	}
	r.Limit = MaxBlock
	return r, nil
}

func (r *Reader) readVersion() error {
	start, err := r.read(len(magic) + 4)
	known := min(len(start), len(magic))
	switch {
	case string(start[:known]) != magic[:known]:
		return badFile("it is not what 'roqctl queue export' writes; if it is compressed, unpack it first")
	case len(start) == 0 && errors.Is(err, ErrBadFile):
		return badFile("it is empty")
	case err != nil:
		return err
	}
	if v := binary.BigEndian.Uint32(start[len(magic):]); v != version {
		return badFile("it has format %d, and this version of RoQ reads format %d: upgrade RoQ, unless the file is damaged", v, version)
	}
	r.sum = crc32.Update(0, castagnoli, start)
	return nil
}

// Next returns the next block of an Exchange, which is valid until the next call. It first calls visit, unless that is
// nil, with each entry in it. It returns [io.EOF] only at the end of a whole file.
func (r *Reader) Next(visit func(Entry)) (Block, error) {
	at := r.Bytes
	b, err := r.readBlock()
	switch {
	case err != nil:
		return b, err
	case b.Kind == KindTrailer:
		return b, r.checkEnd()
	case b.Exchange >= len(r.Tallies):
		return b, badFile("the block at byte %d belongs to no Exchange", at)
	}
	if err := r.Tallies[b.Exchange].Add(b, visit); err != nil {
		return b, badFile("it is malformed at byte %d: %v", at, err)
	}
	return b, nil
}

func (r *Reader) checkEnd() error {
	if i := slices.IndexFunc(r.Tallies, func(t Tally) bool { return !t.Done() }); i >= 0 {
		return badFile("it lacks a part of Exchange %d", r.Manifest.Queue.Exchanges[i].ID)
	}
	switch _, err := r.read(1); {
	case err == nil:
		return badFile("it goes on after its end, at byte %d", r.Bytes-1)
	case errors.Is(err, ErrBadFile):
		return io.EOF
	default:
		return err
	}
}

func (r *Reader) readBlock() (Block, error) {
	header, err := r.readChecked(headerSize - sumSize)
	if err != nil {
		return Block{}, err
	}
	b, size := Block{Kind: Kind(header[0]), Exchange: int(binary.BigEndian.Uint16(header[1:]))}, binary.BigEndian.Uint32(header[3:])
	if size > math.MaxInt32 || int(size) > r.Limit {
		return b, fmt.Errorf("%w: it has %d bytes", ErrLargeBlock, size)
	}
	b.Body, err = r.readChecked(int(size))
	return b, err
}

// readChecked reads size bytes, and the checksum after them.
func (r *Reader) readChecked(size int) ([]byte, error) {
	at := r.Bytes
	data, err := r.read(size + sumSize)
	if err != nil {
		return nil, err
	}
	r.sum = crc32.Update(r.sum, castagnoli, data[:size])
	if r.sum != binary.BigEndian.Uint32(data[size:]) {
		return nil, badFile("it is damaged: the checksum fails between bytes %d and %d", at, r.Bytes)
	}
	return data[:size], nil
}

// read takes memory only for bytes that have arrived, whatever size a file claims.
func (r *Reader) read(size int) ([]byte, error) {
	r.body.Reset()
	r.body.Grow(min(size, BlockSize) + bytes.MinRead)
	n, err := r.body.ReadFrom(io.LimitReader(r.in, int64(size)))
	r.Bytes += n
	if err != nil {
		err = fmt.Errorf("cannot read the file: %w", err)
	} else if n < int64(size) {
		err = badFile("it is cut short after %d bytes: its export or its copy did not finish", r.Bytes)
	}
	return r.body.Bytes(), err
}

func badFile(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBadFile, fmt.Sprintf(format, args...))
}
