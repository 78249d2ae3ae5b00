package datadir

import (
	"bytes"
	"fmt"
	"hash/crc32"

	"github.com/roq-go/roq/internal/protocol/level"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// A small file is one line of text, "roq FORMAT CRC32C", followed by its content.
// The format is the level that a reader needs.
const extension = ".roq"

const remedy = "restore the data directory from a backup, or move it away to start without its queues"

// DamageError says that a file's content cannot be trusted.
type DamageError struct{ Path, Why string }

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged (%s): %s", e.Path, e.Why, remedy)
}

func missingError(path string) error {
	return fmt.Errorf("%s is missing, though it existed before: %s", path, remedy)
}

func header(format int, content []byte) []byte {
	return fmt.Appendf(nil, "roq %d %08x\n", format, crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
}

// Checked returns the bytes of a small file: a header with the format and a checksum, and then the content.
func Checked(format int, content []byte) []byte { return append(header(format, content), content...) }

// ReadChecked verifies a small file and returns its content. The file need not be in a data directory.
func ReadChecked(fsys vfs.FS, path string) ([]byte, error) {
	content, _, err := readFormatted(fsys, path)
	return content, err
}

func readFormatted(fsys vfs.FS, path string) (content []byte, format int, err error) {
	data, err := vfs.ReadFile(fsys, path)
	if err != nil {
		return nil, 0, err
	}
	if len(data) == 0 {
		return nil, 0, &DamageError{path, "it is empty"}
	}
	line, content, _ := bytes.Cut(data, []byte("\n"))
	if _, err := fmt.Sscanf(string(line), "roq %d", &format); err != nil {
		return nil, 0, &DamageError{path, "it has no header"}
	}
	if format < level.First || format > level.Current {
		return nil, 0, fmt.Errorf("%s has format %d, and this roqd reads only formats %d to %d: run the version that wrote it, or a newer one",
			path, format, level.First, level.Current)
	}
	if !bytes.HasPrefix(data, header(format, content)) {
		return nil, 0, &DamageError{path, "its checksum is wrong"}
	}
	return content, format, nil
}

// WriteChecked replaces a small file atomically. The file need not be in a data directory.
func WriteChecked(fsys vfs.FS, path string, content []byte) error {
	return writeFormatted(fsys, path, level.First, content)
}

func writeFormatted(fsys vfs.FS, path string, format int, content []byte) error {
	if err := vfs.Replace(fsys, path, Checked(format, content)); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
