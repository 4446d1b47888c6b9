<tool id="timed" name="Keep time" version="1.0" profile="24.0">
    <description>in a log outside the job's directory</description>
    <command detect_errors="exit_code"><![CDATA[
began=\$EPOCHREALTIME;
earlier=\$(cut -d ' ' -f 1 '$log' 2>/dev/null | uniq | wc -l);
echo began >> '$output';
echo \$\$ > '${log}.pid';
SECONDS=0;
until echo \$began \$EPOCHREALTIME >> '$log' && [ -e '${log}.end' -o \$SECONDS -ge $seconds ]; do sleep 1; done;
rm -f '${log}.end';
#if $forge
    for file in ../metadata/__instrument_core_epoch_start ../__instrument_core_epoch_start; do
        [ ! -e \$file ] || { echo \$(( \$(cat \$file) + $forge )) > \$file; echo forged >> '$output'; };
    done;
#end if
echo done >> '$output';
[ \$earlier -ge $failing_runs ]
    ]]></command>
    <inputs>
        <param name="log" type="text"/>
        <param name="seconds" type="integer" value="3000" label="Seconds to run, unless LOG.end appears"/>
        <param name="failing_runs" type="integer" value="0" label="How many runs fail before one succeeds"/>
        <param name="forge" type="integer" value="0" label="Seconds to add to the start in the job's metrics"/>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
