package commitlog

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/roq-go/roq/internal/storage/vfs"
)

const (
	// readBufferBytes is well below a full batch, most of which is then read in place.
	readBufferBytes = 16 << 10
	pageBytes       = 4096
)

// scanner reads a segment's entries in order, and verifies each.
type scanner struct {
	dir     directory
	segment segment
	file    *pagedFile
	reader  *bufio.Reader
	header  entryHeader
	at      boundary // before the next entry
	// space takes the next entry's data, if that fits.
	space []byte

	// holes is nil if damage ends the scan. Otherwise next returns a Hole, and then goes on after it.
	holes *holeList
	terms terms
	// unreadable, if set, says why none of the segment can be read.
	unreadable error
}

// scan returns a scanner of s from a boundary in it up to s.End.Pos. Each scanner opens the file for itself, so
// that an idle log holds no descriptors for reading.
func (d directory) scan(s segment, from boundary, t terms, holes *holeList) (*scanner, error) {
	scan := &scanner{dir: d, segment: s, holes: holes, terms: t}
	file, err := d.open(s.name(), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		err = d.damage(s.name(), errMissing)
	} else if err == nil {
		scan.file = &pagedFile{File: file, lenient: holes != nil}
		err = d.checkHeader(s, scan.file)
	}
	switch {
	case err == nil:
	case holes == nil || !isDamage(err):
		return nil, errors.Join(err, scan.Close())
	case errors.Is(err, errMissing), errors.Is(err, errWrongSegment):
		scan.unreadable, from = err, s.Start
	default:
		holes.add(Hole{s.Start, s.Start, s.Number, err})
	}
	scan.moveTo(from)
	return scan, nil
}

func (s *scanner) moveTo(b boundary) {
	rest := s.segment.End.Pos - b.Pos
	s.at, s.reader = b, bufio.NewReaderSize(io.NewSectionReader(s.file, b.Pos, rest), int(min(rest, readBufferBytes)))
}

func (s *scanner) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

func (s *scanner) more() bool { return s.at.Pos < s.segment.End.Pos }

// nextExceeds reports whether the next entry is known to be stored in more than so many bytes, without reading its data.
func (s *scanner) nextExceeds(bytes int) bool {
	if s.unreadable != nil {
		return false
	}
	b, err := s.reader.Peek(entryHeaderBytes) // next meets any error again.
	return err == nil && entryHeaderBytes+(*entryHeader)(b).dataBytes() > int64(bytes)
}

func (s *scanner) next() (Entry, error) {
	e, err := s.readEntry()
	if err == nil {
		s.at = s.at.after(e)
		return e, nil
	}
	if s.holes == nil || !isDamage(err) || !s.more() {
		return Entry{}, err
	}
	end, failure := s.endOfDamage()
	if failure != nil {
		return Entry{}, failure
	}
	h := Hole{s.at, end, s.segment.Number, err}
	s.holes.add(h)
	s.moveTo(end)
	return Entry{}, h
}

func (s *scanner) readEntry() (Entry, error) {
	if s.unreadable != nil {
		return Entry{}, s.unreadable
	}
	if err := s.fill(s.header[:]); err != nil {
		return Entry{}, err
	}
	e, size := s.header.entry(), s.header.dataBytes()
	switch {
	case !s.header.intact():
		return Entry{}, s.damage(errChecksum)
	case !s.at.isFollowedBy(e):
		return Entry{}, s.damage(errors.New("it does not follow the entry before it"))
	case size > min(maxDataBytes, s.segment.End.Pos-s.at.Pos-entryHeaderBytes):
		return Entry{}, s.damage(errShort)
	case size > int64(len(s.space)):
		e.Data = make([]byte, size)
	case size > 0:
		e.Data = s.space[:size:size]
	}
	if err := s.fill(e.Data); err != nil {
		return Entry{}, err
	}
	if checksum(e.Data) != s.header.dataSum() {
		return Entry{}, s.damage(errChecksum)
	}
	return e, nil
}

// endOfDamage returns the boundary at which reading can go on, after an entry that could not be read.
func (s *scanner) endOfDamage() (boundary, error) {
	end := s.segment.End
	if s.unreadable != nil {
		return end, nil
	}
	// An intact header says where its entry ends, so nothing in its data can be taken for an entry.
	if e := s.header.entry(); s.header.intact() && s.at.isFollowedBy(e) {
		after := s.at.after(e)
		after.Term, after.Pos = s.terms.of(e.Index), after.Pos+s.header.dataBytes()
		if after.Pos < end.Pos {
			return after, nil
		}
		return end, nil
	}
	window := make([]byte, min(readBufferBytes+entryHeaderBytes-1, end.Pos-s.at.Pos))
	for pos := s.at.Pos + entryHeaderBytes; pos < end.Pos; pos += readBufferBytes {
		n, err := s.file.ReadAt(window[:min(int64(len(window)), end.Pos-pos)], pos)
		if err != nil && !errors.Is(err, io.EOF) {
			return end, err
		}
		for i := 0; i+entryHeaderBytes <= n; i++ {
			if index := binary.LittleEndian.Uint64(window[i:]); index <= s.at.Index+1 || index > end.Index {
				continue
			}
			if before, fits := s.before((*entryHeader)(window[i:]), pos+int64(i)); fits {
				return before, nil
			}
		}
		if err != nil {
			break
		}
	}
	return end, nil
}

// before returns the boundary in front of a header that was found at pos, and whether such an entry fits the log
// there. The boundary has that entry's time, since the time of the entry before it is lost.
func (s *scanner) before(h *entryHeader, pos int64) (boundary, bool) {
	e, end := h.entry(), s.segment.End
	b := boundary{Point{e.Index - 1, s.terms.of(e.Index - 1), e.Offset - e.Count}, e.Time, pos}
	return b, b.Index-s.at.Index <= uint64(pos-s.at.Pos)/entryHeaderBytes &&
		e.Count >= 0 && s.at.Offset <= b.Offset && e.Offset <= end.Offset &&
		s.at.Time <= e.Time && e.Time <= end.Time &&
		(s.terms == nil || e.Term == s.terms.of(e.Index)) && h.intact()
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

// pagedFile is a file that, if lenient, returns zeros for the pages that the disk fails to read. The entries in
// them then fail their checksums, and become a hole.
type pagedFile struct {
	vfs.File
	lenient bool
}

func (f *pagedFile) ReadAt(buffer []byte, pos int64) (int, error) {
	n, err := f.File.ReadAt(buffer, pos)
	if !f.lenient || !errors.Is(err, syscall.EIO) {
		return n, err
	}
	for n = 0; n < len(buffer); {
		page := buffer[n:min(len(buffer), n+int(pageBytes-(pos+int64(n))%pageBytes))]
		read, err := f.File.ReadAt(page, pos+int64(n))
		if errors.Is(err, syscall.EIO) {
			clear(page)
		} else if err != nil {
			return n + read, err
		}
		n += len(page)
	}
	return n, nil
}
