package pki

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/storage/vfs"
)

// stagingDir holds files until all are whole. Only one run can make it, so it is a lock too.
const stagingDir = ".staging"

// files are contents by their path below a directory.
type files map[string][]byte

// entries returns the files and directories at the top.
func (f files) entries() (names []string) {
	for path := range f {
		name, _, _ := strings.Cut(path, string(filepath.Separator))
		names = append(names, name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// create adds all of f to dir or none, and overwrites nothing.
func (f files) create(dir string) error {
	return f.staged(dir, func(stage string) error {
		entries := f.entries()
		for _, name := range entries {
			if path := filepath.Join(dir, name); exists(path) {
				return existsError(path)
			}
		}
		for i, name := range entries {
			if err := os.Rename(filepath.Join(stage, name), filepath.Join(dir, name)); err != nil {
				for _, moved := range entries[:i] {
					err = errors.Join(err, os.RemoveAll(filepath.Join(dir, moved)))
				}
				return err
			}
		}
		return vfs.OS().SyncDir(dir)
	})
}

// replace renames each of f into place, so that a reader finds the old file or the new one.
func (f files) replace(dir string) error {
	return f.staged(dir, func(stage string) error {
		for _, name := range slices.Sorted(maps.Keys(f)) {
			path := filepath.Join(dir, name)
			if err := errors.Join(os.Rename(filepath.Join(stage, name), path), vfs.OS().SyncDir(filepath.Dir(path))); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f files) staged(dir string, move func(stage string) error) (err error) {
	stage := filepath.Join(dir, stagingDir)
	if err := os.Mkdir(stage, 0o700); errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("another run is writing to %s, or was killed: if none is running, remove %s", dir, stage)
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	for name, content := range f {
		path := filepath.Join(stage, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		if err := writeNew(path, content); err != nil {
			return err
		}
	}
	return move(stage)
}

// WriteCredentials writes a file that only its owner can read, and returns when it is on disk. It
// fails with [fs.ErrExist] if there is one already.
func WriteCredentials(path string, credentials auth.CredentialsFile) error {
	return writeNew(path, asJSON(credentials))
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return existsError(path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(content)
	err = errors.Join(err, file.Sync(), file.Close(), vfs.OS().SyncDir(filepath.Dir(path)))
	if err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func existsError(path string) error {
	return fmt.Errorf("%s: %w, and is never overwritten", path, fs.ErrExist)
}

// asJSON leaves < > & as they are, since people copy CURVE keys out of these files.
func asJSON(v any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(v) // It cannot fail, since these types hold only strings.
	return text.Bytes()
}
