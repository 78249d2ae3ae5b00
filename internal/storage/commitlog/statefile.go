package commitlog

import (
	"fmt"
	"strings"
)

const stateSuffix = ".state"

// SaveFile stores a small checksummed file beside the segments, atomically and durably. It does not sync the entries.
func (l *Log) SaveFile(name string, data []byte) error {
	if err := checkFileName(name); err != nil {
		return err
	}
	return l.mutate(func() error { return l.dir.replace(name+stateSuffix, wrap(stateMagic, data)) })
}

// LoadFile returns what SaveFile stored. Its error may be fs.ErrNotExist or a *DamageError.
func (l *Log) LoadFile(name string) ([]byte, error) {
	if err := checkFileName(name); err != nil {
		return nil, err
	}
	return l.dir.load(name+stateSuffix, stateMagic)
}

// LoadFile is [Log.LoadFile] for a log that is not open.
func LoadFile(dir string, o Options, name string) ([]byte, error) {
	return newLog(dir, o).LoadFile(name)
}

func checkFileName(name string) error {
	if name == "" || strings.ContainsAny(name, "/\\\x00") {
		return fmt.Errorf("%q cannot name a log's file: use a plain name, without a directory", name)
	}
	return nil
}
