#!/usr/bin/env bash
# Fails if a directory of src/ includes a header that it may not. All may include src/base and the
# public API.
set -euo pipefail
cd "$(dirname "$0")/../src"

core='wire runtime portals fabric'
# A driver sees one header of the fabric.
driver='wire runtime portals fabric/driver.hpp'
lustre='rpc/wire rpc/client lustre/wire lustre/target lustre/ldlm'
declare -A may_include=(
  [base]=''
  [wire]=''
  [runtime]=''
  [portals]='wire runtime'
  [fabric]="$core"
  [drivers/loopback]="$driver"
  [drivers/tcp]="$driver"
  [drivers/o2ib]="$driver"
  [drivers/o2ib/verbs]="$driver drivers/o2ib"
  [node]="$core drivers/loopback drivers/tcp drivers/o2ib/verbs"
  [watchdog]='runtime'
  [selftest]=''
  [rpc/wire]=''
  [rpc/client]='rpc/wire'
  [rpc/server]='rpc/wire'
  [lustre/wire]='rpc/wire'
  [lustre/target]="$lustre"
  [lustre/ldlm]="$lustre"
  [lustre/mgc]="$lustre wire"
  [lustre/mdc]="$lustre"
  [lustre/osc]="$lustre"
  [lustre/lmv]="$lustre lustre/mdc"
  [lustre/lov]="$lustre lustre/osc"
  [lustre/status]='lustre/wire lustre/target lustre/mgc'
  [fs/metadata]="$lustre lustre/mgc/root_squash.hpp lustre/mdc lustre/lmv"
  [fs/data]="$lustre lustre/mdc lustre/lmv lustre/osc lustre/lov fs/metadata"
  [fs]="$lustre lustre/mgc lustre/mdc lustre/lmv lustre/osc lustre/lov fs/metadata fs/data"
  [lustre/options]=''
  [memfs/store]='lustre/wire lustre/options'
  [memfs/locks]='lustre/wire rpc/wire rpc/server'
  [memfs]='wire runtime lustre/options lustre/wire rpc/wire rpc/server memfs/store memfs/locks'
  [tree]=''
  [copy]='tree runtime'
  [config]='wire runtime'
  [daemon]='config runtime'
  [triage]='config'
  [probe]='wire runtime config lustre/wire lustre/status drivers/tcp node/kernel_lnet.hpp'
  [cli/program]='runtime'
  [cli/callers]='runtime config daemon probe fs/credentials.hpp cli/program'
  [cli/reports]='runtime config lustre/wire lustre/status triage probe'
  [cli/files]='runtime daemon probe tree copy cli/program cli/callers'
  [cli/commands]='runtime config daemon lustre/wire lustre/options lustre/status memfs triage probe cli/program cli/callers cli/reports cli/files'
  [cli]='cli/program cli/callers cli/commands'
)

status=0
while IFS=: read -r file include; do
  directory=${file%/*}
  header=${include#*\"}
  header=${header%%\"*}
  allowed=" $directory base ${may_include[$directory]:-} "
  if [[ ! -v may_include[$directory] ]] ||
    [[ $allowed != *" ${header%/*} "* && $allowed != *" $header "* ]]; then
    echo "src/$file may not include $header" >&2
    status=1
  fi
done < <(grep -r '^#include "' -- *)
exit $status
