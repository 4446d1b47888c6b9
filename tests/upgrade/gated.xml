<tool id="gated" name="Run until told to end" version="1.0" profile="24.0">
    <command detect_errors="exit_code"><![CDATA[
echo \$SLURM_JOB_ID >> '${path}.starts' &&
sleep 2 &&
until [ -e '${path}.end' ]; do sleep 1; done &&
echo done > '$output' &&
(exit $exit_code)
    ]]></command>
    <inputs>
        <param name="path" type="text"/>
        <param name="exit_code" type="integer" value="0"/>
    </inputs>
    <outputs>
        <data name="output" format="txt"/>
    </outputs>
</tool>
