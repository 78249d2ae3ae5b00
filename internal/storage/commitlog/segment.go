package commitlog

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const (
	segmentSuffix      = ".seg"
	indexSuffix        = ".idx"
	segmentHeaderBytes = envelopeBytes + 40
	segmentNumberEnd   = 16
)

var errWrongSegment = errors.New("it is not the segment that the manifest describes")

// segment describes one file of entries.
type segment struct {
	// Number is never reused, so a file that a crash brings back cannot pass for a newer one.
	Number     uint64
	Start, End boundary
	IndexSum   uint32 // the checksum of a closed segment's index, which tells it from an index that was written before a cut
}

func newSegment(number uint64, base Point, micros int64) segment {
	start := boundary{base, micros, segmentHeaderBytes}
	return segment{Number: number, Start: start, End: start}
}

func (s segment) name() string      { return fmt.Sprintf("%012d%s", s.Number, segmentSuffix) }
func (s segment) indexName() string { return fmt.Sprintf("%012d%s", s.Number, indexSuffix) }
func (s segment) entryBytes() int64 { return s.End.Pos - s.Start.Pos }
func (s segment) empty() bool       { return s.entryBytes() == 0 }

func (s segment) header() []byte {
	return wrap(segmentMagic, pack(s.Number, s.Start.Point, s.Start.Time))
}

func (d directory) checkHeader(s segment, file vfs.File) error {
	header := make([]byte, segmentHeaderBytes)
	n, err := file.ReadAt(header, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := d.unwrap(s.name(), segmentMagic, header[:n]); err != nil {
		return err
	}
	expected := s.header()
	if s.Start.Pos > segmentHeaderBytes { // A trim has moved the start since the header was written.
		header, expected = header[:segmentNumberEnd], expected[:segmentNumberEnd]
	}
	if !bytes.Equal(header, expected) {
		return d.damage(s.name(), errWrongSegment)
	}
	return nil
}
