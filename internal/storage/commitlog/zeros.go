package commitlog

// An fsync that changes a file's size must also write the file system's own records, which about doubles the time of a
// small one. So the active segment is filled with zeros ahead of small writes. A start takes those for a torn tail.

const (
	// maxZeroedWrite is the size beyond which writing each byte twice would cost more than it saves.
	maxZeroedWrite = 48 << 10
	maxZeros       = 256 << 10
	// minZeroedSegment keeps the many logs that are hardly used from taking more room.
	minZeroedSegment = 16 << 10
)

var zeros [maxZeros]byte

// zeroAhead follows a write between two positions of the active segment.
func (l *Log) zeroAhead(from, to int64) {
	if to <= l.zeroedTo || to-from > maxZeroedWrite || to < minZeroedSegment {
		return
	}
	l.zeroedTo = max(to, min(to+min(to, maxZeros), l.segmentBytes.Load()))
	// The entries are whole without the zeros, and a failure that matters will meet the fsync or the next write too.
	_ = l.activeFile.WriteParts(to, zeros[:l.zeroedTo-to])
}

// dropZeros ends the active segment with its last entry.
func (l *Log) dropZeros() error {
	if end := l.view().last().Pos; l.zeroedTo > end {
		return l.truncateActive(end)
	}
	return nil
}

func (l *Log) truncateActive(pos int64) error {
	l.zeroedTo = 0
	return l.activeFile.Truncate(pos)
}
