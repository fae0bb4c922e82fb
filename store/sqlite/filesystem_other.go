//go:build !linux && !darwin

package sqlite

import "errors"

func networkFileSystem(string) (string, error) {
	return "", errors.New("dlock can tell only on Linux and macOS")
}
