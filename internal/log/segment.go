package log

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

const (
	segmentSuffix      = ".seg"
	indexSuffix        = ".idx"
	segmentHeaderBytes = envelopeBytes + 40
	readBufferBytes    = 64 << 10
)

// segment describes one file of entries.
type segment struct {
	// Number is never reused, so a file that a crash brings back cannot pass for a newer one.
	Number     uint64
	Start, End boundary
	IndexSum   uint32 // of a closed segment: tells its index from one written before a cut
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

// scanner reads a segment's entries in order, and verifies each.
type scanner struct {
	dir     directory
	segment segment
	file    File
	reader  *bufio.Reader
	header  entryHeader
	at      boundary // before the next entry
}

// scan reads s from a boundary in it up to s.End.Pos. Each scanner opens the
// file for itself, so that a log at rest holds no descriptors for reading.
func (d directory) scan(s segment, from boundary) (*scanner, error) {
	file, err := d.open(s.name(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, d.damage(s.name(), errMissing)
	}
	if err != nil {
		return nil, err
	}
	if err := d.checkHeader(s, file); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	rest := s.End.Pos - from.Pos
	reader := bufio.NewReaderSize(io.NewSectionReader(file, from.Pos, rest), int(min(rest, readBufferBytes)))
	return &scanner{dir: d, segment: s, file: file, reader: reader, at: from}, nil
}

func (d directory) checkHeader(s segment, file File) error {
	header := make([]byte, segmentHeaderBytes)
	n, err := file.ReadAt(header, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if _, err := d.unwrap(s.name(), segmentMagic, header[:n]); err != nil {
		return err
	}
	if !bytes.Equal(header, s.header()) {
		return d.damage(s.name(), errors.New("it is not the segment that the manifest describes"))
	}
	return nil
}

func (s *scanner) Close() error { return s.file.Close() }

func (s *scanner) more() bool { return s.at.Pos < s.segment.End.Pos }

func (s *scanner) next() (Entry, error) {
	if err := s.fill(s.header[:]); err != nil {
		return Entry{}, err
	}
	e, size := s.header.entry(), s.header.dataBytes()
	switch {
	case !s.header.intact():
		return Entry{}, s.damage(errChecksum)
	case e.Index != s.at.Index+1 || e.Count < 0 || e.Offset != s.at.Offset+e.Count || e.Time < s.at.Time:
		return Entry{}, s.damage(errors.New("it does not follow the entry before it"))
	case size > min(maxDataBytes, s.segment.End.Pos-s.at.Pos-entryHeaderBytes):
		return Entry{}, s.damage(errShort)
	case size > 0:
		e.Data = make([]byte, size)
	}
	if err := s.fill(e.Data); err != nil {
		return Entry{}, err
	}
	if checksum(e.Data) != s.header.dataSum() {
		return Entry{}, s.damage(errChecksum)
	}
	s.at = s.at.after(e)
	return e, nil
}

func (s *scanner) fill(buffer []byte) error {
	_, err := io.ReadFull(s.reader, buffer)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return s.damage(errShort)
	}
	return err
}

func (s *scanner) damage(cause error) error {
	return s.dir.damage(s.segment.name(), fmt.Errorf("entry %d at byte %d: %w", s.at.Index+1, s.at.Pos, cause))
}
