package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/roq-go/roq/internal/protocol/level"
)

// A small file is one line of text, "roq FORMAT CRC32C", followed by its content.
// The format is the level that a reader needs.
const extension = ".roq"

const remedy = "restore the data directory from a backup, or move it away to start without its queues"

// DamageError is about a file whose content cannot be trusted.
type DamageError struct{ Path, Why string }

func (e *DamageError) Error() string {
	return fmt.Sprintf("%s is damaged (%s): %s", e.Path, e.Why, remedy)
}

// Damaged returns a [*DamageError].
func Damaged(path, why string) error { return &DamageError{Path: path, Why: why} }

func lost(path string) error {
	return fmt.Errorf("%s is missing, though it existed before: %s", path, remedy)
}

func header(format int, content []byte) []byte {
	return fmt.Appendf(nil, "roq %d %08x\n", format, crc32.Checksum(content, crc32.MakeTable(crc32.Castagnoli)))
}

// Checked returns the bytes of a small file with this content.
func Checked(format int, content []byte) []byte { return append(header(format, content), content...) }

// ReadChecked returns the content of a small file, anywhere.
func ReadChecked(path string) ([]byte, error) {
	content, _, err := readFormatted(path)
	return content, err
}

func readFormatted(path string) (content []byte, format int, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, 0, err
	}
	if len(data) == 0 {
		return nil, 0, Damaged(path, "it is empty")
	}
	line, content, _ := bytes.Cut(data, []byte("\n"))
	if _, err := fmt.Sscanf(string(line), "roq %d", &format); err != nil {
		return nil, 0, Damaged(path, "it has no header")
	}
	if format < level.First || format > level.Current {
		return nil, 0, fmt.Errorf("%s has format %d, and this roqd reads only formats %d to %d: run the version that wrote it, or a newer one",
			path, format, level.First, level.Current)
	}
	if !bytes.HasPrefix(data, header(format, content)) {
		return nil, 0, Damaged(path, "its checksum is wrong")
	}
	return content, format, nil
}

// WriteChecked replaces a small file, anywhere, as [Dir.WriteFile] does.
func WriteChecked(path string, content []byte) error {
	return writeFormatted(path, level.First, content)
}

func writeFormatted(path string, format int, content []byte) error {
	temporary := path + ".tmp" // one that a crash left behind is overwritten
	err := writeSynced(temporary, Checked(format, content))
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err == nil {
		err = syncDir(filepath.Dir(path))
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}

func writeSynced(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// MakeDirs is [os.MkdirAll] for directories that must outlast a power cut.
func MakeDirs(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := MakeDirs(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(parent)
}
