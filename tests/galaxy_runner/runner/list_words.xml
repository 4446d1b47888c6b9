<tool id="list_words" name="List words" version="1.0" profile="24.0">
    <description>as a collection, without the seconds that an upload takes to import Galaxy</description>
    <command detect_errors="exit_code"><![CDATA[
#for $number, $word in enumerate(str($words).split())
echo '$word' > element${'%04d' % $number}.txt;
#end for
true
    ]]></command>
    <inputs>
        <param name="words" type="text"/>
    </inputs>
    <outputs>
        <collection name="texts" type="list" label="texts">
            <discover_datasets pattern="(?P&lt;designation&gt;element.*)\.txt" format="txt"/>
        </collection>
    </outputs>
</tool>
